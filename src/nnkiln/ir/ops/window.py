"""The geometry of convolutions and pools."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """How a window slides along one axis. Padding is explicit, and may be uneven."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> bool:
        return self.before > 0 or self.after > 0

    def output_length(self, length: int) -> int:
        return (length + self.before + self.after - self.span) // self.stride + 1

    def positions(self, index: int) -> range:
        """Where output `index` reads. Positions outside the input are padding."""
        first = index * self.stride - self.before
        return range(first, first + self.span, self.dilation)


@dataclass(frozen=True)
class Window:
    rows: Axis = Axis()
    columns: Axis = Axis()

    @property
    def padded(self) -> bool:
        return self.rows.padded or self.columns.padded
