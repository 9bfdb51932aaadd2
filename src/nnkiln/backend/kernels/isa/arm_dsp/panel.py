"""Pack the input into a panel of 16-bit values, a column of the image at a time.

A line of the panel has a word for each column, which holds two of that column's values. The pixels
of a tile and their taps all find their words along the same line. So a value is packed once for
each output row, however many windows hold it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.isa.arm_dsp.elements import Element
from nnkiln.backend.kernels.isa.arm_dsp.pointers import Cell, Pointer, stepping

_AT_ONCE = 4


@dataclass(frozen=True)
class Panel:
    """Distances are in bytes."""

    element: Element
    rows: int
    """Row pointers for each output row; 0 if the routine is handed the pixels' address itself."""
    depth: int
    source_step: int
    padding: int
    columns: int = 1
    """For each output row."""
    inside: range = range(1)
    """The columns that lie inside the input."""
    line_step: int = 4
    strips: int = 1
    """Output rows, whose columns follow one another along each line."""
    column_step: int = 4
    row_step: int | None = None
    """If given, rows share lines, this far apart. Otherwise each row has lines of its own."""
    start: int = 0
    """Of the first column, within its line."""
    strip_step: int | None = None
    """If given, each output row has lines of its own, this far after the last one's."""
    centre: int = 0
    """What is taken from each value."""
    doubled: bool = False
    """Whether a column has only one value, and the high half of its word has the next column's."""
    small_code: bool = False

    @property
    def words(self) -> int:
        """Whole words of the input, in a column of one row."""
        return self.depth * self.element.nbytes // 4

    @property
    def singles(self) -> range:
        """The channels that are left over. Those of all rows share the last lines."""
        return range(self.words * 4 // self.element.nbytes, self.depth)

    def order(self) -> list[tuple[int, int] | None]:
        """The row and the channel in each half of each line."""
        rows, within = range(max(self.rows, 1)), self.element.order[: 4 // self.element.nbytes]
        firsts = range(0, self.singles.start, len(within))
        whole = [(row, first + n) for row in rows for first in firsts for n in within]
        singles = [(row, channel) for row in rows for channel in self.singles]
        return [*whole, *singles, *[None] * (len(singles) % 2)]


@lru_cache(maxsize=512)
def panel_routine(panel: Panel) -> Routine:
    return _Writer(panel).routine()


class _Writer:
    def __init__(self, panel: Panel) -> None:
        self.panel, kind = panel, panel.element.c_type
        inputs = [f"const {kind} *const *window", "int32_t offset"]
        asm = self.asm = Thumb(*inputs if panel.rows else [f"const {kind} *source"], "void *panel")
        self.rows = max(panel.rows, 1)
        self.window = Pointer(asm, asm.arguments[0])
        self.to = Pointer(asm, asm.arguments[-1], -panel.start)
        self.source = Pointer(asm, asm.register("source")) if panel.rows else self.window
        self.values = asm.registers("value", 1 if panel.small_code else _AT_ONCE)
        self.spare = asm.register("spare")
        self.counters: dict[str, Cell] = {}
        self.word_step = panel.line_step * 2 // panel.element.nbytes
        """From one word of the input to the next."""
        self.row_step = panel.row_step or panel.words * self.word_step

    def _loop(
        self, name: str, count: int, steps: dict[Pointer, int], body: Callable[[], None]
    ) -> None:
        if count > 1 and name not in self.counters:
            self.counters[name] = Cell.make(self.asm, f"{name}_left")
        if count:
            counter = self.counters.get(name) or Cell(self.asm, None)
            with stepping(count, counter, self.spare, steps):
                body()

    def routine(self) -> Routine:
        panel, asm = self.panel, self.asm
        if panel.singles:
            self.half_step = asm.register("half_step")
        if panel.centre:
            asm.set(asm.register("centring"), both_halves(-panel.centre))
        if panel.rows and panel.element.nbytes > 1:
            asm.lsl("offset", "offset", 1)
        strip_step = panel.strip_step or panel.columns * panel.column_step
        steps = {self.to: strip_step, self.window: 4 * panel.rows}
        self._loop("strips", panel.strips, steps, self._strip)
        size = f"{panel.strips * panel.columns} columns of {self.rows} x {panel.depth} input values"
        edge = ", padding the edge" * (len(panel.inside) < panel.columns)
        return asm.finish("im2col", f"Widen {size} into the panel{edge}.")

    def _strip(self) -> None:
        panel = self.panel
        self._pad()
        if not panel.inside:
            return
        if panel.words:
            self._each_row({self.to: self.row_step}, self._words)
        if panel.doubled:
            self._each_row({}, self._doubles)
        elif panel.singles and panel.rows and len(panel.inside) <= 2 and not panel.small_code:
            steps = {self.window: 4, self.to: len(panel.singles) * panel.line_step // 2}
            self._run(self.rows, steps, self._few_singles)
        elif panel.singles:
            self.to.seek(self._first_single)
            self.asm.set(self.half_step, 2)
            self._each_row({self.to: 0}, self._singles)
            whole, half = divmod(self.rows * len(panel.singles), 2)
            self.to.position += whole * panel.line_step + 2 * half

    @property
    def _first_single(self) -> int:
        return self.rows * self.row_step + self.panel.inside.start * self.panel.column_step

    def _each_row(self, steps: dict[Pointer, int], body: Callable[[], None]) -> None:
        def row() -> None:
            self.window.access("ldr", self.source.register, 0)
            self.asm.add(self.source.register, "offset")
            self.source.position = 0
            body()

        if self.panel.rows:
            self._loop("rows", self.rows, steps | {self.window: 4}, row)
        else:
            body()

    def _run(
        self, count: int, steps: dict[Pointer, int], body: Callable[[Sequence[int]], None]
    ) -> None:
        """The innermost loop. `body` takes the numbers of a few items, one for each register."""
        at_once = len(self.values)
        each = at_once * (1 if self.panel.small_code else 2)

        def items(first: int, stop: int) -> None:
            for start in range(first, stop, at_once):
                body(range(start, min(start + at_once, stop)))

        rounds = count // each if count >= 2 * each else 0
        steps = {pointer: step * each for pointer, step in steps.items()}
        self._loop("items", rounds, steps, lambda: items(0, each))
        items(rounds * each, count)

    def _words(self) -> None:
        panel, asm = self.panel, self.asm
        across = (len(panel.inside), panel.source_step, panel.column_step)
        down = (panel.words, 4, self.word_step)
        outer, inner = (down, across) if across[0] > 2 or across[0] >= down[0] else (across, down)
        source, to = (panel.inside.start * step for step in across[1:])

        centring = ["centring"] if panel.centre else []
        mnemonic = panel.element.sign + ("xtab16" if panel.centre else "xtb16")

        def widen(items: Sequence[int]) -> None:
            pairs = list(zip(items, self.values, strict=False))
            for item, value in pairs:
                self.source.access("ldr", value, source + item * inner[1])
            for item, value in pairs:
                place = to + item * inner[2]
                if panel.element.nbytes == 1:
                    asm.emit(mnemonic, self.spare, *centring, value)
                    self.to.access("str", self.spare, place)
                    asm.emit(mnemonic, value, *centring, value, "ror #8")
                    place += panel.line_step
                self.to.access("str", value, place)

        self._loop(
            "words",
            outer[0],
            {self.source: outer[1], self.to: outer[2]},
            lambda: self._run(inner[0], {self.source: inner[1], self.to: inner[2]}, widen),
        )

    def _move(self, sources: Sequence[tuple[Pointer, int]], places: Sequence[int]) -> None:
        """Widen a value from each of these addresses, and store it at each place."""
        for value, (pointer, address) in zip(self.values, sources, strict=False):
            pointer.access(self.panel.element.load, value, address)
        for value, place in zip(self.values, places, strict=False):
            self.asm.offset(value, -self.panel.centre)
            self.to.access("strh", value, place)

    def _across(self, count: int, source: int, place: int) -> None:
        """Move one channel of so many columns."""
        steps = self.panel.source_step, self.panel.column_step

        def move(items: Sequence[int]) -> None:
            sources = [(self.source, source + item * steps[0]) for item in items]
            self._move(sources, [place + item * steps[1] for item in items])

        self._run(count, {self.source: steps[0], self.to: steps[1]}, move)

    def _doubles(self) -> None:
        panel, inside = self.panel, self.panel.inside
        self._across(len(inside), inside.start * panel.source_step, 4 * inside.start)
        first = max(inside.start, 1)
        self._across(inside.stop - first, first * panel.source_step, 4 * first - 2)

    def _few_singles(self, rows: Sequence[int]) -> None:
        """With few columns, loops would cost more than the values. So some rows are unrolled."""
        panel, count = self.panel, len(self.panel.singles)
        items = list(product(range(count), panel.inside))
        # Where a row has one value, its pointer goes where that will, and rows load together.
        names = self.values if len(items) == 1 else [self.source.register]
        for first in range(0, len(rows), len(names)):
            pointers = {
                row: Pointer(self.asm, n) for row, n in zip(rows[first:], names, strict=False)
            }
            sources, places = [], []
            for row, pointer in pointers.items():
                self.window.access("ldr", pointer.register, 4 * row)
            for row, pointer in pointers.items():
                self.asm.add(pointer.register, "offset")
                for single, column in items:
                    line, half = divmod(row * count + single, 2)
                    channel = panel.singles[single] * panel.element.nbytes
                    sources.append((pointer, column * panel.source_step + channel))
                    start = self.rows * self.row_step + line * panel.line_step
                    places.append(start + column * panel.column_step + 2 * half)
            for start in range(0, len(sources), _AT_ONCE):
                self._move(sources[start:], places[start:])

    def _singles(self) -> None:
        panel, asm, nbytes = self.panel, self.asm, self.panel.element.nbytes
        source = panel.inside.start * panel.source_step + panel.singles.start * nbytes

        def channel() -> None:
            self._across(len(panel.inside), source, self._first_single)
            asm.comment("On to the high halves of this line, or the low halves of the next.")
            asm.add(self.to.register, self.half_step)
            asm.set(self.spare, panel.line_step)
            asm.sub(self.half_step, self.spare, self.half_step)

        self.source.seek(source)
        self._loop("words", len(panel.singles), {self.source: nbytes, self.to: 0}, channel)

    def _pad(self) -> None:
        panel, value = self.panel, self.values[0]
        sharing = self.rows if panel.row_step else 1
        whole = panel.inside[:-1] if panel.doubled else panel.inside
        if not (outside := [column for column in range(panel.columns) if column not in whole]):
            return

        def line() -> None:
            for column in outside:
                for row in range(sharing):
                    self.to.access("str", value, column * panel.column_step + row * self.row_step)

        self.asm.set(value, both_halves(panel.padding))
        self.to.seek(0)
        self._loop("words", len(panel.order()) // 2 // sharing, {self.to: panel.line_step}, line)
