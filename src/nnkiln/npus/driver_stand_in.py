"""What the stand-ins for vendors' drivers share."""

from __future__ import annotations

from importlib import resources

from nnkiln.execute.devices.core import StopError
from nnkiln.execute.devices.device import unpack
from nnkiln.execute.devices.stand_in import Memory


def packaged(package: str, name: str) -> dict[str, str]:
    return {name: resources.files(package).joinpath("c", name).read_text("utf-8")}


def words(memory: Memory, address: int, count: int) -> list[int]:
    return unpack(memory.read(address, count * memory.pointer_bytes), memory.pointer_bytes)


def misuse(what: str) -> StopError:
    return StopError("misused the NPU's driver", [f"It {what}."])


def check_aligned(address: int, what: str, alignment: int) -> None:
    if not address or address % alignment:
        raise misuse(f"passed {what} at {address:#x}, and not at a multiple of {alignment}")
