"""What a core's pipeline and its flash ask of a tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from nnkiln.backend.kernels.isa.arm_dsp.formats import WeightFormat
from nnkiln.backend.kernels.isa.arm_dsp.products import Shape
from nnkiln.targets import Target

_MOST_INSTRUCTIONS, _COLD_INSTRUCTIONS = 480, 70
_BYTES_AN_INSTRUCTION = 3.8


@dataclass(frozen=True)
class Tuning:
    pipelined: bool = False
    dual_issue: bool = False
    cached_instructions: int = 2**20
    cached_bytes: int = 0
    """The longest run of constants that stays in its cache, however it is aligned."""

    def shape(self, form: WeightFormat, pixels: int = 1, **sizes: Any) -> Shape:
        """With two instructions a cycle, loads are free, and keeping inputs would only stall."""
        keeps = not self.dual_issue
        return Shape(form, pixels, pipelined=self.pipelined, keeps_inputs=keeps, **sizes)

    def unrolled(self, shape: Shape, others: int, hot: bool = True) -> Shape:
        """As far as fits the code cache, in a loop with so many other instructions."""
        most = min(self.cached_instructions - others, _MOST_INSTRUCTIONS) if hot else 0
        # A lone pixel's weights stall it anyway, and each of a model's dense layers has its own.
        most = most if shape.pixels > 1 else most * 3 // 4
        return replace(shape, most_instructions=max(most, _COLD_INSTRUCTIONS))


def tuning_for(target: Target) -> Tuning:
    assert target.timing
    pipeline, flash = target.timing.pipeline, target.timing.flash
    tuning = Tuning(not pipeline.rules["load"].overlaps_load, pipeline.dual_issue)
    if not flash:
        return tuning
    if flash.code_cache:
        tuning = replace(tuning, cached_instructions=int(flash.code_cache / _BYTES_AN_INSTRUCTION))
    cached = flash.code_cache // 2 if flash.shared_cache else flash.data_cache
    return replace(tuning, cached_bytes=cached - (flash.line_bytes or flash.read_bytes))
