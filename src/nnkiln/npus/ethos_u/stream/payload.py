"""Unwrap what the driver is given, and split the stream in it into commands."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.npus.ethos_u.stream import opcodes

_MARK = b"COP1"
_CONFIGURATION, _STREAM, _PADDING = 1, 2, 5
_PRODUCTS = {0: "u55", 1: "u65", 2: "u85"}
_LONG = 1
_U85_TABLE_BYTES = 2048

ALIGNMENT = 16
"""Of the payload, of the stream in it, and of every region."""


class StreamError(ValueError):
    """The message completes "the command stream"."""

    def __init__(self, what: str, where: str = "") -> None:
        super().__init__(where + what)
        self.what = what


@dataclass(frozen=True)
class Hardware:
    """What a stream was compiled for. The driver refuses to run it on anything else."""

    product: int
    macs: int
    shram_bytes: int
    """The memory in each core that holds look-up tables, among other things."""

    @property
    def name(self) -> str:
        return f"ethos-{_PRODUCTS.get(self.product, 'unknown')}-{self.macs}"

    @property
    def u85(self) -> bool:
        return _PRODUCTS.get(self.product) == "u85"

    @property
    def cores(self) -> int:
        """They take output channels in turn."""
        return 2 if self.macs == 512 and not self.u85 else 1

    @property
    def decoders(self) -> int:
        """Each reads a stream of weights."""
        return min(max(self.macs // 256, 1), 4)


@dataclass(frozen=True)
class Command:
    """One that starts an operation, with every register that had been set by then."""

    name: str
    parameter: int
    registers: Mapping[str, int]
    position: int
    """In words from the start of the stream."""
    hardware: Hardware

    def __getitem__(self, register: str) -> int:
        if register not in self.registers:
            raise self.error(f"needs {register}, which was never set")
        return self.registers[register]

    def bits(self, register: str, first: int, count: int = 1) -> int:
        return self[register] >> first & (1 << count) - 1

    def error(self, what: str) -> StreamError:
        return StreamError(what, f"has a {self.name} at word {self.position} that ")


def read_payload(payload: bytes) -> tuple[Hardware, Sequence[int]]:
    """Give the hardware that it names, and the words of its stream."""
    if payload[:4] == b"COP2":
        raise StreamError("is in the format COP2, which Arm's core driver does not take")
    if payload[:4] != _MARK or len(payload) % 4:
        raise StreamError("lacks the mark COP1, or is not made of whole words")
    words: list[int] = np.frombuffer(payload, "<u4").tolist()
    hardware = stream = None
    position = 1
    while position < len(words):
        word, position = words[position], position + 1
        action = word & 0xFF
        if action == _CONFIGURATION and position + 2 <= len(words):
            fields, position = words[position], position + 2
            hardware = _hardware(fields)
        elif action == _STREAM and stream is None:
            length = word >> 16 | (word & 0xFF00) << 8
            if position + length > len(words) or 4 * position % ALIGNMENT:
                raise StreamError("is cut short or misaligned")
            stream, position = words[position : position + length], position + length
        elif action != _PADDING:
            raise StreamError(f"has the unexpected driver action {action:#04x}")
    if hardware is None or stream is None:
        raise StreamError("is missing, or does not say which NPU it is for")
    return hardware, stream


def _hardware(fields: int) -> Hardware:
    hardware = Hardware(fields >> 28, 1 << (fields & 15), _U85_TABLE_BYTES)
    if hardware.u85:
        return hardware
    return replace(hardware, shram_bytes=(fields >> 8 & 0xFF) * 1024 // hardware.cores)


def read_commands(words: Sequence[int], hardware: Hardware) -> Iterator[Command]:
    known = opcodes.U85 if hardware.u85 else opcodes.U55
    registers: dict[str, int] = {}
    numbered = enumerate(words)
    for position, word in numbered:
        opcode, form, parameter = word & 0x3FFF, word >> 14 & 3, word >> 16
        if form == _LONG and opcode in known.long_registers:
            _, data = next(numbered, (0, 0))
            registers[known.long_registers[opcode]] = data | parameter << 32
        elif not form and opcode in known.short_registers:
            registers[known.short_registers[opcode]] = parameter
        elif not form and opcode in known.operations:
            yield Command(known.operations[opcode], parameter, dict(registers), position, hardware)
        elif not form and opcode == opcodes.STOP and position == len(words) - 1:
            return
        elif not form and opcode == opcodes.STOP:
            raise StreamError(f"stops at word {position}, before its end")
        elif form or opcode not in opcodes.NO_EFFECT:
            raise StreamError(f"has the unknown command {word & 0xFFFF:#06x} at word {position}")
    raise StreamError("does not end in STOP")
