"""Command streams for Arm's Ethos-U55, U65 and U85, as Vela writes them for the core driver."""

from nnkiln.npus.ethos_u.stream.operations import survey
from nnkiln.npus.ethos_u.stream.payload import Hardware, StreamError, read_commands, read_payload

__all__ = ["Hardware", "StreamError", "read_commands", "read_payload", "survey"]
