"""Running a model on the user's own board, through a small agent on its serial port."""

from nnkiln.execute.devices.agent.board import DEFAULT_BAUD, SerialBoard
from nnkiln.execute.devices.agent.sources import agent_files

__all__ = ["DEFAULT_BAUD", "SerialBoard", "agent_files"]
