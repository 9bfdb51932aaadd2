"""What a kernel promises the scheduler, and what it may ask of the code around it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import ClassVar, Generic, TypeVar, cast

from nnkiln.backend.kernels.cost import Cost, Footprint
from nnkiln.backend.kernels.dialects import dialect_for
from nnkiln.backend.kernels.unit import Constant, Unit, estimate_code
from nnkiln.backend.lowering.core import CoreOperator, Step
from nnkiln.targets import Target

Op = TypeVar("Op", bound=CoreOperator, covariant=True)


class Declined(Exception):
    """A kernel does not apply to a step. The message is shown to the user."""


class Kernel(ABC, Generic[Op]):
    """One variant of one way to compute one step, a band of output rows at a time.

    The constructor raises `Declined` unless the kernel applies. A kernel knows nothing of vertical
    strides, vertical padding or where rows lie: the C that it writes finds these names set.

    - `output`, and `output1` onward: the band's first row. Others follow at the view's stride.
    - `input`, and `input1` onward: likewise, for an operator that is not windowed.
    - `window`: for a windowed one, a pointer for each output row, tap and plane, in that order.
      Padding rows are real rows. The kernel pads columns itself.
    - `scratch`: `scratch_for(rows)` bytes, that hold nothing from call to call.
    - `row`: the number of the band's first row within its batch.
    """

    name: str
    operator: ClassVar[type[CoreOperator]]
    shrinks: ClassVar[bool] = False
    """Whether it has a second variant, with `small_code`."""
    applies_table: ClassVar[bool] = False
    """Whether it ends in `step.table`. If not, a look-up is run after it."""

    scratch_bytes = 0
    scratch_type = "int32_t"
    alignment = 4
    """Of its scratch, and of the start of each buffer in RAM that it reads or writes. A buffer
    that is `circular` starts only on a word."""
    pads_rows = False
    """For a windowed operator: it gets no `window`, but `input`, the first row of the batch's
    image, and finds its own rows and padding by `row`. Its input is then never a ring."""
    reads_lines = False
    """Whether it may read all of an aligned line that holds part of an operand."""
    stack_bytes = 0
    """A bound on the stack that the functions it calls take."""
    most_rows: int | None = None
    """The tallest band that it can compute, if there is a limit."""
    tallest_is_best = False
    """Whether it was sized for `most_rows`, so that lower bands matter only where RAM is short."""
    fallible = False
    """Whether it calls a vendor's code. Its statements may then `return` a status other than 0, as
    an `int`, which ends the run with `NAME_ERROR_DRIVER`."""
    notice = ""
    """A paragraph for `NAME.h`, such as which driver to link and start."""

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        """With `small_code`, loops stay rolled and layers share routines where they can."""
        self.step, self.target, self.small_code = step, target, small_code
        self.op = cast(Op, step.op)

    @classmethod
    def variants(cls, step: Step, target: Target) -> Iterator[Callable[[], Kernel[Op]]]:
        """A constructor for each tile, weight format and loop order that may be worth its cost.

        The planner prices those that do not decline, and keeps what is best in cycles, RAM and
        flash.
        """
        for small_code in (False, True)[: 1 + cls.shrinks]:
            yield partial(cls, step, target, small_code)

    @abstractmethod
    def cost(self, rows: int) -> Cost:
        """The work for a band."""

    @abstractmethod
    def write(self, unit: Unit, rows: int) -> list[str]:
        """Give the C statements for a band, adding the functions and constants that they use."""

    def footprint(self, bands: Iterable[int]) -> Footprint:
        """For bands of these heights. It is measured on what `write` gives, so the two agree."""
        unit = Unit("model", dialect_for(self.target.word_bytes), self.target.timing)
        own = "\n".join(line for rows in bands for line in self.write(unit, rows))
        code: dict[Hashable, int] = {self: estimate_code(own)}
        constants: dict[Hashable, int] = {}
        for each in unit.definitions:
            if isinstance(each, Constant):
                constants[hash(each.values.tobytes())] = each.nbytes
            else:
                code[each.text.replace(each.symbol, "")] = each.nbytes
        return Footprint(code, constants)

    def start_up(self, unit: Unit, band: int) -> list[str]:
        """Statements for `NAME_init_with`, if `fallible`, which may likewise `return`.

        Equal ones run once.
        """
        return []

    def scratch_for(self, rows: int) -> int:
        """A lower band may need less than `scratch_bytes`, which suits the tallest."""
        return self.scratch_bytes

    def overlap_offset(self, rows: int) -> int | None:
        """How many bytes before an input band the output band must start, for the two to overlap.

        None if they may not overlap. It is asked only where both bands are dense.
        """
        return None


def streaming_overlap_offset(step: Step, elements: int) -> int | None:
    """The overlap offset of a kernel that reads each element just before it writes the same one."""
    types = {view.dtype: view.itemsize for view in (*step.inputs, step.output)}
    # C lets only bytes share an address with another type.
    if not step.inputs or sum(size > 1 for size in types.values()) > 1:
        return None
    growth = step.output.itemsize - min(view.itemsize for view in step.inputs)
    return elements * max(growth, 0)
