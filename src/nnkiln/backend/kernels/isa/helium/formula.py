"""Translate a formula to instructions on four 32-bit lanes.

A lane of a narrower integer holds it widened. Constants stay in registers while those last.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Operand, Register
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium.assembler import VECTORS, WORD_LANES, Helium
from nnkiln.backend.kernels.isa.helium.runs import gather
from nnkiln.ir import Array
from nnkiln.ir.ops.formula import FLOAT32, INT32, Term, terms_of

_KEPT_VECTORS = 3
_KEPT_SCALARS = 7
_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "float32")
_ARITHMETIC = {"+": "vadd", "-": "vsub", "*": "vmul"}
_CONDITIONS = {">": "gt", ">=": "ge", "<": "gt", "<=": "ge", "==": "eq", "!=": "ne"}
"""A less-than is a greater-than turned round, since Arm's own holds for NaN."""


def table_of(formula: Term) -> Array | None:
    tables = [term.value for term in terms_of(formula) if term.primitive == "look_up"]
    if any(table is not tables[0] for table in tables):
        raise Declined("it needs several tables")
    return tables[0] if tables else None


def _bits(term: Term) -> int:
    return int(np.float32(term.value).view(np.int32) if term.dtype == FLOAT32 else term.value)


def _is_constant(term: Term) -> bool:
    return term.primitive == "constant"


def _never_negative(term: Term) -> bool:
    """Whether it is an int8 less the zero point -128, times a factor that cannot overflow."""
    match term.primitive, term.arguments:
        case "*", (value, factor) if _is_constant(factor) and 0 < factor.value < 2**23:
            return value.primitive == "+" and _never_negative(value)
        case "+", (value, addend) if _is_constant(addend) and addend.value == 128:
            return value.primitive == "cast" and value.arguments[0].dtype == np.int8
    return False


class Translation:
    """Making one writes what precedes the loop. `write` then writes the loop's body."""

    def __init__(
        self, asm: Helium, formula: Term, spare: Register, load: Callable[[Register, int], None]
    ) -> None:
        self._asm, self._spare, self._load = asm, spare, load
        self._body: list[Callable[[], None]] = []
        self._scalars: dict[int, Register] = {}
        self._kept: dict[int, Register] = {}
        self._values: dict[Term, Register] = {}
        self._free: list[Register] = []
        self._rectified: set[Term] = set()
        """Terms whose negative values a clamp hides."""
        self._temporaries = 0
        self._readers = Counter(a for term in terms_of(formula) for a in term.arguments)
        # A narrowing store does the last cast.
        stored = formula.arguments[0] if formula.primitive == "cast" else formula
        self.result = self._vector(formula if FLOAT32 in (stored.dtype, formula.dtype) else stored)

    def write(self) -> None:
        for instruction in self._body:
            instruction()

    def _emit(self, mnemonic: str, *operands: Operand) -> None:
        self._body.append(partial(self._asm.emit, mnemonic, *operands))

    # Registers.

    def _take(self) -> Register:
        if self._free:
            return self._free.pop()
        if self._temporaries == VECTORS - _KEPT_VECTORS:
            raise Declined("its formula needs too many registers")
        self._temporaries += 1
        return self._asm.vector(f"value{self._temporaries}")

    def _done(self, *terms: Term) -> None:
        """One reader of each has had its value."""
        for term in terms:
            self._readers[term] -= 1
            if self._readers[term] <= 0 and term in self._values:
                self._free.append(self._values.pop(term))

    def _scalar(self, bits: int) -> Register:
        if bits not in self._scalars:
            if len(self._scalars) == _KEPT_SCALARS:
                self._body.append(partial(self._asm.set, self._spare, bits))
                return self._spare
            self._scalars[bits] = self._asm.register(f"constant{len(self._scalars)}")
            self._asm.set(self._scalars[bits], bits)
        return self._scalars[bits]

    def _vector(self, term: Term) -> Register:
        if term.dtype.name not in _TYPES:
            raise Declined(f"its formula has {term.dtype}")
        if _is_constant(term):
            bits = _bits(term)
            if bits not in self._kept and len(self._kept) < _KEPT_VECTORS:
                self._kept[bits] = self._asm.vector(f"constants{len(self._kept)}")
                self._asm.fill(self._kept[bits], bits, INT32, self._spare)
            if bits in self._kept:
                return self._kept[bits]
        if term not in self._values:
            self._values[term] = self._compute(term)
        return self._values[term]

    def _apply(self, mnemonic: str, *operands: Term | Operand) -> Register:
        """An instruction whose result may replace an operand that is no longer needed."""
        sources = [self._vector(o) if isinstance(o, Term) else o for o in operands]
        self._done(*(o for o in operands if isinstance(o, Term)))
        result = self._take()
        self._emit(mnemonic, result, *sources)
        return result

    def _own(self, term: Term) -> Register:
        """Its value, in a register that may be overwritten."""
        self._vector(term)
        if self._readers[term] > 1 or term not in self._values:
            return self._apply("vmov", term)
        self._done(term)
        return self._take()

    # Primitives.

    def _compute(self, term: Term) -> Register:
        arguments, real = term.arguments, term.dtype == FLOAT32
        wide = real or term.dtype == INT32
        fixed = [argument.value for argument in arguments if _is_constant(argument)]
        match term.primitive:
            case "constant":
                return self._apply("vdup.32", self._scalar(_bits(term)))
            case "operand":
                vector = self._take()
                self._body.append(partial(self._load, vector, term.value))
                return vector
            case "cast":
                return self._cast(arguments[0], term.dtype)
            case "reinterpret":
                return self._own(arguments[0])
            case "+" | "-" | "*" if wide:
                return self._arithmetic(term)
            case "/" if term.dtype == INT32 and _is_constant(arguments[1]) and fixed[-1] > 0:
                return self._divide(arguments[0], fixed[-1])
            case "/" if real:
                return self._divide_floats(*arguments)
            case "negate" if wide:
                return self._apply(f"vneg.{'f' if real else 's'}32", *arguments)
            case "&" if wide:
                return self._apply("vand", *arguments)
            case "<<" | ">>" if wide and _is_constant(arguments[1]) and 0 < fixed[-1] < 32:
                mnemonic = "vshl.i32" if term.primitive == "<<" else "vshr.s32"
                return self._apply(mnemonic, arguments[0], fixed[-1])
            case "clamp" if not real:
                if self._readers[arguments[0]] == 1 and len(fixed) == 2 and fixed[0] >= 0:
                    self._rectified.add(arguments[0])
                return self._clamp(self._own(arguments[0]), *arguments[1:])
            case "round_saturating":
                # VCVTA rounds halves away from zero, saturates, and takes NaN to 0.
                return self._clamp(self._apply("vcvta.s32.f32", arguments[0]), *arguments[1:])
            case "round":
                return self._apply("vrintn.f32", *arguments)
            case "rescale" if all(map(_is_constant, arguments[1:])) and fixed[-2] >= 0:
                signed = term not in self._rectified and not _never_negative(arguments[0])
                return self._rescale(arguments[0], fixed[-2], fixed[-1], signed)
            case "select" if arguments[0].primitive in _CONDITIONS:
                return self._select(*arguments)
            case "look_up":
                indices, result = self._vector(arguments[0]), self._take()
                self._body.append(partial(gather, self._asm, result, indices, term.value, 4))
                self._done(arguments[0])
                return result
        raise Declined(f"its formula has {term.primitive} of {term.dtype}")

    def _clamp(self, result: Register, *bounds: Term) -> Register:
        for mnemonic, bound in zip(("vmax.s32", "vmin.s32"), bounds, strict=True):
            self._emit(mnemonic, result, result, self._vector(bound))
            self._done(bound)
        return result

    def _cast(self, source: Term, dtype: np.dtype[np.generic]) -> Register:
        if source.dtype == FLOAT32:
            return self._apply("vcvt.s32.f32", source)
        if dtype == FLOAT32:
            return self._apply("vcvt.f32.s32", source)
        result = self._own(source)
        if not np.can_cast(source.dtype, dtype):
            unused = 32 - 8 * dtype.itemsize
            self._emit("vshl.i32", result, result, unused)
            self._emit(f"vshr.{'s' if dtype.kind == 'i' else 'u'}32", result, result, unused)
        return result

    def _arithmetic(self, term: Term) -> Register:
        left, right = term.arguments
        real = term.dtype == FLOAT32
        mnemonic = f"{_ARITHMETIC[term.primitive]}.{'f' if real else 'i'}32"
        if _is_constant(right):
            self._vector(left)
            return self._apply(mnemonic, left, self._scalar(_bits(right)))
        scaled = right.primitive == "*" and _is_constant(right.arguments[1])
        unshared = self._readers[right] == 1 and right not in self._values
        if term.primitive == "+" and scaled and unshared and not real:
            value, factor = right.arguments
            result, vector = self._own(left), self._vector(value)
            self._emit("vmla.s32", result, vector, self._scalar(_bits(factor)))
            self._done(value)
            return result
        return self._apply(mnemonic, left, right)

    def _divide(self, value: Term, divisor: int) -> Register:
        """Toward zero, by Granlund and Montgomery's multiplier of 33 bits."""
        if divisor == 1:
            return self._own(value)
        bits, dividend = (divisor - 1).bit_length(), self._vector(value)
        result = self._apply("vdup.32", self._scalar(2 ** (31 + bits) // divisor + 1 - 2**32))
        self._emit("vmulh.s32", result, result, dividend)
        self._emit("vadd.i32", result, result, dividend)
        if bits > 1:
            self._emit("vshr.s32", result, result, bits - 1)
        sign = self._apply("vshr.u32", value, 31)
        self._emit("vadd.i32", result, result, sign)
        self._free.append(sign)
        return result

    def _divide_floats(self, dividend: Term, divisor: Term) -> Register:
        """Helium has no division, but its lanes are the FPU's registers."""
        vectors = [self._vector(dividend), self._vector(divisor)]
        self._done(dividend, divisor)
        result = self._take()
        for lane in range(WORD_LANES):
            self._emit("vdiv.f32", *(self._asm.single(v, lane) for v in (result, *vectors)))
        return result

    def _rescale(self, value: Term, multiplier: int, shift: int, signed: bool) -> Register:
        """As `LaneScaling` has it. Unless `signed`, no negative result matters."""
        result = self._own(value)
        if shift > 0:
            self._emit("vshl.i32", result, result, shift)
        self._emit("vqrdmulh.s32", result, result, self._scalar(multiplier))
        if shift < 0 and signed:
            self._emit("vqdmlah.s32", result, result, self._scalar(1))
        if shift < 0:
            self._emit("vrshr.s32", result, result, -shift)
        return result

    def _select(self, condition: Term, chosen: Term, otherwise: Term) -> Register:
        compared = condition.arguments[:: -1 if "<" in condition.primitive else 1]
        real = compared[0].dtype == FLOAT32
        choices = [self._vector(chosen), self._vector(otherwise)]
        sides = [self._vector(side) for side in compared]
        test = _CONDITIONS[condition.primitive]
        self._emit(f"vcmp.{'f' if real else 'i' if test in ('eq', 'ne') else 's'}32", test, *sides)
        self._done(condition)
        if self._readers[condition] == 0:
            self._done(*compared)
        self._done(chosen, otherwise)
        return self._apply("vpsel", *choices)
