"""A model linked for a bare-metal core, and what its ELF file tells about it."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from nnkiln.execute.devices.device import Footprint, round_up, unpack
from nnkiln.execute.devices.harness import Exports, Harness, is_ours
from nnkiln.support.errors import InputError

PAGE = 4096

# All of this is RAM on QEMU's AN547 board, and Unicorn maps whatever it is told to.
_CODE = 0x6000_0000
_CONSTANTS = 0x6200_0000
_STATIC = 0x7F00_0000
_BUFFERS = range(0x8000_0000, 0xE000_0000)
_GAP = 1 << 22
"""Unmapped bytes between buffers."""
_SPARE_STACK = 32 * 1024

_SCRIPT = """\
ENTRY(nnkiln_entry)
SECTIONS {{
  .harness.vectors 0 : {{ KEEP(*(.nnkiln.vectors)) }}
  .harness.text {code:#x} : {{ {our_code} }}
  .text : {{ *(.text .text.*) }}
  {fenced}
  .rodata {constants:#x} : {{ *(.rodata .rodata.* .srodata .srodata.*) }}
  .harness.data {static:#x} : {{ KEEP(*(.data.nnkiln_exports)) {our_data} }}
  .data : {{ *(.data .data.* .sdata .sdata.*) }}
  .bss : {{ *(.bss .bss.* .sbss .sbss.* COMMON) }}
  /DISCARD/ : {{ *(.ARM.exidx* .ARM.extab* .eh_frame*) }}
}}
"""
_CODE_SECTIONS = ".text .text.* .rodata .rodata.* .srodata .srodata.*"
_DATA_SECTIONS = ".data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.* COMMON"

_WRITE, _ALLOCATE, _EXECUTE = 1, 2, 4


@dataclass(frozen=True)
class Function:
    name: str
    """As in the source, without a suffix such as `.constprop.0`."""
    addresses: range


@dataclass(frozen=True)
class Segment:
    """Whole pages."""

    start: int
    content: bytes
    writable: bool
    executable: bool

    @property
    def addresses(self) -> range:
        return range(self.start, self.start + len(self.content))


@dataclass(frozen=True)
class Image:
    path: Path
    pointer_bytes: int
    segments: tuple[Segment, ...]
    exports: Exports
    functions: tuple[Function, ...]
    entries: Mapping[int, int]
    """Each step's position in the program, by the address of its first instruction."""
    code: tuple[range, ...]
    """Where the model has instructions, rather than literal pools or constants."""
    constants: Mapping[str, range]
    footprint: Footprint

    def read(self, address: int, size: int) -> bytes:
        segment = next(each for each in self.segments if address in each.addresses)
        return segment.content[address - segment.start : address - segment.start + size]

    def function_at(self, address: int) -> str | None:
        return next((each.name for each in self.functions if address in each.addresses), None)


class AddressSpace:
    """Hands out the addresses that an image leaves free."""

    def __init__(self, harness: Harness) -> None:
        self._name = harness.program.name
        self._next = _BUFFERS.start
        self.stack = self.take(harness.program.stack_bytes + _SPARE_STACK)

    def take(self, size: int) -> range:
        pages = range(self._next, self._next + round_up(max(size, 1), PAGE))
        if pages.stop not in _BUFFERS:
            raise InputError(f"{self._name} needs more RAM than the emulated core can address")
        self._next = round_up(pages.stop + _GAP, _GAP)
        return pages


def build_image(harness: Harness, port: Mapping[str, str]) -> Image:
    toolchain = harness.toolchain
    objects = toolchain.compile(harness.sources()) + toolchain.compile(port)
    ours = [path.name for path in objects if is_ours(path.name)]
    names = {f"{stage.name}_weights.o" for stage in harness.program.stages}
    weights = [path for path in objects if path.name in names]
    fenced = list(_fence(weights if harness.traced else []))
    script = _SCRIPT.format(
        code=_CODE,
        fenced="\n  ".join(line for line, _ in fenced),
        constants=fenced[-1][1] if fenced else _CONSTANTS,
        static=_STATIC,
        our_code=" ".join(f"*{name}({_CODE_SECTIONS})" for name in ours),
        our_data=" ".join(f"*{name}({_DATA_SECTIONS})" for name in ours),
    )
    return _read_image(toolchain.link_image(objects, script), harness)


def _fence(objects: Sequence[Path]) -> Iterator[tuple[str, int]]:
    """Place each constant so that it ends at an unmapped page; also give the next free address."""
    free = _CONSTANTS
    for path in objects:
        content = path.read_bytes()
        if not content.startswith(b"\x7fELF"):  # Clang's -flto gives bitcode.
            continue
        for section in ELFFile(io.BytesIO(content)).iter_sections():
            size, alignment = section["sh_size"], max(section["sh_addralign"], 1)
            if section.name.startswith((".rodata.", ".srodata.")) and size:
                end = free + round_up(size, PAGE)
                start, free = (end - size) // alignment * alignment, end + PAGE
                yield f".fenced.{start:x} {start:#x} : {{ *{path.name}({section.name}) }}", free


def _read_image(path: Path, harness: Harness) -> Image:
    elf = ELFFile(io.BytesIO(path.read_bytes()))
    pointer_bytes = elf.elfclass // 8
    sections = [each for each in elf.iter_sections() if each["sh_flags"] & _ALLOCATE]
    sections = sorted((each for each in sections if each["sh_size"]), key=lambda s: s["sh_addr"])
    segments: list[Segment] = []
    flash_bytes = static_bytes = 0
    text, own = range(0), []
    for section in sections:
        addresses = range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
        _load(segments, addresses.start, section.data(), section["sh_flags"])
        if not section.name.startswith(".harness"):
            flash_bytes += len(addresses) if section["sh_type"] != "SHT_NOBITS" else 0
            static_bytes += len(addresses) if section["sh_flags"] & _WRITE else 0
            own += [] if section["sh_flags"] & _WRITE else [addresses]
            text = addresses if section.name == ".text" else text

    table = elf.get_section_by_name(".symtab")
    assert isinstance(table, SymbolTableSection)
    functions: list[Function] = []
    constants: dict[str, range] = {}
    marks = {text.start: "$t", text.stop: "$d"}
    sizes: dict[int, tuple[str, int]] = {}
    for symbol in table.iter_symbols():
        name, address, size = symbol.name.partition(".")[0], symbol["st_value"], symbol["st_size"]
        if symbol["st_info"]["type"] == "STT_FUNC":
            address &= ~1
            functions.append(Function(name, range(address, address + max(size, 2))))
        if name.startswith("$"):  # Mapping symbols: code or data starts here.
            marks |= {address: name} if address in text else {}
        elif size and any(address in each for each in own):
            sizes[address] = (name, size)  # By address, so that merged twins count once.
            constants |= {} if address in text else {name: range(address, address + size)}
    starts = sorted(marks)
    symbols: Counter[str] = Counter()
    for name, size in sizes.values():
        symbols[name] += size

    static = next(each for each in segments if each.start == _STATIC).content
    exports = Exports(*unpack(static[: len(Exports._fields) * pointer_bytes], pointer_bytes))
    steps = {step.function: index for index, step in enumerate(harness.program.steps)}
    return Image(
        path,
        pointer_bytes,
        tuple(segments),
        exports,
        tuple(functions),
        {each.addresses.start: steps[each.name] for each in functions if each.name in steps},
        tuple(range(a, b) for a, b in pairwise(starts) if marks[a] != "$d"),
        constants,
        Footprint(flash_bytes, static_bytes, exports.context_bytes, dict(symbols)),
    )


def _load(segments: list[Segment], address: int, content: bytes, flags: int) -> None:
    """Add a section, to the last segment if they touch."""
    start, before = address // PAGE * PAGE, b""
    writable, executable = bool(flags & _WRITE), bool(flags & _EXECUTE)
    if segments and start <= segments[-1].addresses.stop:
        last = segments.pop()
        start, before = last.start, last.content[: address - last.start]
        writable, executable = writable or last.writable, executable or last.executable
    content = before.ljust(address - start, b"\0") + content
    content = content.ljust(round_up(len(content), PAGE), b"\0")
    segments.append(Segment(start, content, writable, executable))
