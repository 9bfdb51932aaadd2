"""The inner loop of a 3x3 depthwise convolution: its operations, and their order for each core.

A round loads the columns that are new, and stores one output.

- `top`, `middle` and `bottom` load a column, and `pair` packs its upper two values. At stride 2
  there are two columns, numbered 1 and 2 by the tap that they first meet.
- `upperN` and `lowerN` add the products with column N of the weights to an output's sum. Each
  takes the sum from the one before it, and SMLAD moves it to another register for nothing.
- `rescale`, `sign`, `divide` and `clamp` requantize; with a gain line, the first and last alone.
- `bias`, `scale`, `divisor` and `addend` fetch a constant. One that an order leaves out stays in
  a register.

Cortex-M4 wants loads in a row, since only the first takes two cycles. Cortex-M33 wants another
instruction between a load, a multiplication or PKHBT and its use, and one order serves both.
Cortex-M7 issues one multiplication or store a cycle, and wants everything else beside one of
those, with PKHBT and SSAT first in their pair. The comments give the cycles of a round.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from nnkiln.backend.kernels.assembly.pipelining import Instance, Order

ROWS = ("top", "middle", "bottom")
CONSTANTS = ("bias", "scale", "divisor", "addend")

# By whether it rounds twice, the input pointers and the stride: single issue, then dual issue.
_ORDERS = {
    (False, 1, 1): (  # M4 14, M33 13, M7 8
        "lower0:1 upper0:1 rescale:3 upper1:2 clamp:3 store:3 top:0 middle:0 bottom:0 pair:0"
        " lower1:1 upper2:2 lower2:2",
        "upper2:3 upper1:2 rescale:3 bias:1 lower0:1 bottom:0 upper0:1 middle:0 lower1:1 top:0"
        " clamp:3 store:3 pair:0 lower2:2",
    ),
    (False, 1, 2): (  # 18, 17, 9
        "lower2:1 upper2:1 upper0:0 rescale:1 lower0:0 clamp:1 bottom1:0 top1:0 middle1:0 store:1"
        " pair1:0 lower1:0 bottom2:0 top2:0 middle2:0 upper1:0 pair2:0",
        "pair1:1 rescale:2 lower1:1 middle2:1 upper1:1 top2:1 clamp:2 store:2 pair2:1 bottom2:1"
        " upper2:1 upper0:0 middle1:0 lower2:1 top1:0 lower0:0 bottom1:0",
    ),
    (False, 3, 1): (  # 17, 15, 9
        "store:4 pair:1 bias:1 upper2:3 upper0:1 upper1:2 bottom:1 scale:3 lower2:3 lower1:2"
        " rescale:3 lower0:1 clamp:3 middle:0 top:0",
        "store:4 pair:1 upper2:3 bottom:1 upper1:2 lower2:3 scale:3 lower1:2 rescale:3 bias:1"
        " upper0:1 middle:0 lower0:1 top:0 clamp:3",
    ),
    (False, 3, 2): (  # 21, 18, 10
        "bias:0 upper0:0 rescale:1 lower0:0 clamp:1 store:1 middle1:0 top1:0 bottom1:0 pair1:0"
        " lower1:0 upper1:0 middle2:0 top2:0 bottom2:0 pair2:0 lower2:0 upper2:0",
        "top2:1 clamp:2 store:2 pair2:1 upper2:1 bottom2:1 bias:0 upper0:0 lower2:1 middle1:0"
        " lower0:0 top1:0 rescale:1 pair1:0 bottom1:0 upper1:0 middle2:0 lower1:0",
    ),
    (True, 1, 1): (  # 18, 17, 10
        "clamp:3 top:0 middle:0 store:3 pair:0 bottom:0 bias:0 upper0:0 upper2:2 lower2:2 upper1:1"
        " rescale:2 lower1:1 sign:2 addend:2 divide:2 lower0:0",
        "lower2:3 store:4 rescale:3 middle:0 lower0:1 top:0 lower1:2 pair:0 divisor:3 sign:3"
        " upper2:2 addend:3 divide:3 bottom:0 upper1:1 bias:0 upper0:0 clamp:3",
    ),
    (True, 1, 2): (  # 22, 20, 11
        "bottom1:1 store:2 lower1:1 upper1:1 middle2:1 top2:1 bottom2:1 pair2:1 lower2:1 upper2:1"
        " lower0:0 rescale:1 upper0:0 sign:1 addend:1 divide:1 middle1:0 top1:0 clamp:1 pair1:0",
        "lower0:1 middle1:1 lower1:1 top1:1 rescale:2 pair1:1 middle2:1 upper1:1 top2:1 sign:2"
        " addend:2 pair2:1 divide:2 upper2:1 bias:0 upper0:0 bottom2:1 clamp:2 store:2 lower2:1"
        " bottom1:0",
    ),
    (True, 3, 1): (  # 22, 19, 12
        "sign:3 divisor:3 addend:3 divide:3 top:0 middle:0 clamp:3 pair:0 bias:0 store:3 upper2:2"
        " upper1:1 upper0:0 bottom:0 scale:2 lower2:2 lower0:0 rescale:2 lower1:1",
        "upper1:2 bias:1 lower0:1 divisor:3 sign:3 upper0:1 addend:3 divide:3 middle:0 top:0"
        " clamp:3 store:3 pair:0 bottom:0 upper2:2 lower2:2 scale:2 lower1:1 rescale:2",
    ),
    (True, 3, 2): (  # 26, 22, 12
        "lower1:1 upper1:1 middle2:1 top2:1 bottom2:1 pair2:1 lower2:1 bias:0 lower0:0 upper2:1"
        " upper0:0 rescale:1 divisor:1 sign:1 addend:1 divide:1 middle1:0 top1:0 clamp:1 pair1:0"
        " bottom1:0 store:1",
        "top1:1 lower1:1 pair1:1 divisor:2 sign:2 addend:2 divide:2 bottom2:1 upper1:1 middle2:1"
        " lower2:1 top2:1 clamp:2 store:2 pair2:1 bias:0 scale:1 upper0:0 upper2:1 middle1:0"
        " lower0:0 bottom1:0 rescale:1",
    ),
}

_FREE_REGISTERS = 8
"""For input pointers, constants and results: all but five of weights and the output pointer."""


@dataclass(frozen=True, eq=False)
class Loop:
    order: Order
    reads: dict[str, list[Instance]]
    """The results that each operation takes. A constant that stays in a register is not one."""
    held: tuple[str, ...]
    """Those constants."""
    numbers: dict[str, int]
    """Of each result's register, among those that no pointer, weight or constant takes."""


@cache
def inner_loop(rounds_twice: bool, pointers: int, stride: int, dual_issue: bool) -> Loop:
    order = Order(_ORDERS[rounds_twice, pointers, stride][dual_issue])
    columns = [("", 0), ("", 1), ("", 2)] if stride == 1 else [("2", -1), ("1", 0), ("2", 0)]
    reads: dict[str, list[Instance]] = {name: [] for name in order.lags}
    for tap, (column, ahead) in enumerate(columns):
        reads[f"pair{column}"] = [(f"top{column}", 0), (f"middle{column}", 0)]
        reads[f"upper{tap}"] = [(f"pair{column}", ahead)]
        reads[f"lower{tap}"] = [(f"bottom{column}", ahead)]
    products = sorted((name for name in reads if name[:5] in ("upper", "lower")), key=order.time)
    chain = ["bias", *products, "rescale", *["sign", "divide"] * rounds_twice, "clamp", "store"]
    feeds = [*pairwise(chain), ("scale", "rescale")]
    for source, reader in feeds + [("divisor", "divide"), ("addend", "divide")] * rounds_twice:
        reads[reader] += [(source, 0)] * (source in reads)
    held = tuple(name for name in CONSTANTS[: 2 + 2 * rounds_twice] if name not in reads)
    return Loop(order, reads, held, order.assign(reads, _FREE_REGISTERS - pointers - len(held)))
