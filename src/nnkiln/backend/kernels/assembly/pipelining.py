"""A software-pipelined loop: each round does a part of the work of several items.

An order lists a round's operations as `name:lag`. Round `r` does that operation for item
`r - lag`. Every result lives for at most one round, so all rounds use the same registers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

Instance = tuple[str, int]
"""An operation and an item. Among what an operation reads, the item is relative to its own."""


class Order:
    def __init__(self, text: str) -> None:
        self.lags = {name: int(lag) for name, lag in (each.split(":") for each in text.split())}
        self._places = {name: place for place, name in enumerate(self.lags)}

    def time(self, name: str, item: int = 0) -> int:
        """How many operations after the start of round 0 it comes."""
        return (item + self.lags[name]) * len(self.lags) + self._places[name]

    def assign(self, reads: Mapping[str, Sequence[Instance]], registers: int) -> dict[str, int]:
        """Number a register for each result. One may replace a value that its operation reads."""
        period, busy = len(self.lags), dict[str, int]()
        for reader, sources in reads.items():
            for name, item in sources:
                born, read = self.time(name, item), self.time(reader)
                if not 0 < read - born <= period:
                    raise AssertionError(f"{reader} does not follow {name} within a round")
                busy[name] = busy.get(name, 0) | sum(1 << t % period for t in range(born, read))

        def place(names: list[str], taken: list[int]) -> dict[str, int] | None:
            if not names:
                return {}
            for number, times in enumerate(taken):
                if not times & busy[names[0]]:
                    after = [*taken[:number], times | busy[names[0]], *taken[number + 1 :]]
                    if (rest := place(names[1:], after)) is not None:
                        return {names[0]: number, **rest}
                if not times:
                    break
            return None

        found = place([name for name in self.lags if name in busy], [0] * registers)
        if found is None:
            raise AssertionError(f"the order needs more than {registers} registers")
        return found

    def rounds(
        self, reads: Callable[[str, int], Sequence[Instance]], wanted: Sequence[Instance]
    ) -> dict[int, list[Instance]]:
        """Each round's operations, leaving out those that nothing in `wanted` depends on."""
        needed, pending = set(wanted), list(wanted)
        while pending:
            name, item = pending.pop()
            fresh = {(source, item + ahead) for source, ahead in reads(name, item)} - needed
            needed |= fresh
            pending += fresh
        found: dict[int, list[Instance]] = {}
        for name, item in sorted(needed, key=lambda instance: self.time(*instance)):
            found.setdefault(item + self.lags[name], []).append((name, item))
        return found
