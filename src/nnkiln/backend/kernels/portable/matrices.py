"""The product of two computed matrices, a small tile of sums at a time."""

from __future__ import annotations

from itertools import product

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.matmul import ComputedProduct
from nnkiln.backend.kernels.portable.arithmetic import Accumulator, activated, requantized
from nnkiln.backend.kernels.syntax import linear, loop
from nnkiln.backend.kernels.unit import Unit

_SIDE = 2
"""Four sums, four factors and their pointers fit the registers of a small core."""


class MatMul(ComputedProduct):
    name = "portable"
    stack_bytes = 160

    def cost(self, rows: int) -> Cost:
        results = self.step.output.size // self.step.rows
        return Cost(results * (4 * self.step.inputs[0].shape[3] + 30))

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, output = self.op, self.step.output
        total = Accumulator.of(op.requantization)
        lines, factors, sides = [], [], []
        operands = zip(("input", "input1"), "ij", self.step.inputs, op.zero_points, strict=True)
        for name, index, view, zero_point in operands:
            count, pointer = view.shape[2], unit.dialect.pointer(view.dtype, const=True)
            sides.append(range(min(count, _SIDE)))
            last = count - len(sides[-1])
            # With an odd count the last tile overlaps the one before it.
            lines.append(f"const int32_t {index} = next_{index} < {last} ? next_{index} : {last};")
            start = linear(name, (index, view.strides[2]))
            lines.append(f"{pointer}const row_{index} = {start};")
            for n in sides[-1]:
                place = linear(("k", view.strides[3]), n * view.strides[2])
                value = f"({total.factor})row_{index}[{place}]"
                factors.append(f"const {total.factor} {index}{n} = {linear(value, -zero_point)};")

        cells = list(product(*sides))
        products = [total.add(f"sum{m}{n}", f"i{m} * j{n}") for m, n in cells]
        for m, n in cells:
            bias = "0"
            if op.bias is not None and op.bias.any():
                bias = f"{unit.constant('bias', op.bias)}[{linear('j', n)}]"
            lines.append(total.start(f"sum{m}{n}", bias))
        lines += loop("k", self.step.inputs[0].shape[3], factors + products)
        for m, n in cells:
            result = total.value(f"sum{m}{n}")
            if op.requantization is None:
                result = activated(unit, result, op.activation)
            else:
                stored = requantized(unit, op.requantization, result, linear("j", n))
                result = f"({unit.dialect.type(output.dtype)})({stored})"
            place = linear(("i", output.strides[2]), "j", m * output.strides[2] + n)
            lines.append(f"output[{place}] = {result};")
        for index, count in zip("ji", output.shape[:1:-1], strict=True):
            lines = loop(f"next_{index}", -(-count // _SIDE), lines, step=_SIDE)
        return lines


KERNELS = (MatMul,)
