"""Modelled cycles on each Cortex-M, beside the best times that others have measured on silicon."""

from benchmarks.mlperf import BASELINE, measure
from benchmarks.tables import GCC, print_table

SILICON = {
    "cortex-m4": (5.18, 19.8, 10.7, 0.486, 2.15),
    "cortex-m33": (4.64, 16.7, 9.48, 0.495, 1.86),
    "cortex-m7": (3.17, 11.4, 6.67, 0.303, 1.19),
}
"""Millions of cycles, for the models of `BASELINE` in order: the best results of MLPerf Tiny's
rounds 0.7 to 1.3 on the STM32L4R5, STM32U575 and STM32H7A3, times their clocks."""


def row(position: int, model: str, budget: str | None = None) -> list[str]:
    cells = [f"{model}, `--flash-budget {budget}`" if budget else model]
    for target, published in SILICON.items():
        ours, theirs = (
            measure(model, cc=GCC, target=target, flash_budget=budget).estimated_cycles / 1e6,
            published[position],
        )
        cells.append(f"{ours:#.3g} ({theirs:#.3g}; {theirs / ours:.2f})")
    helium = measure(model, cc=None, target="cortex-m55", flash_budget=budget)
    return [*cells, f"{helium.estimated_cycles / 1e6:#.3g}"]


if __name__ == "__main__":
    heads = ["Millions of cycles", *SILICON, "cortex-m55"]
    rows = [row(position, model) for position, model in enumerate(BASELINE)]
    print_table(heads, [*rows, row(1, "resnet8_cifar10_int8", "240K")])
