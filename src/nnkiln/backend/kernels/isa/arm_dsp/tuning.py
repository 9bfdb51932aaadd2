"""What a core's pipeline and its flash ask of a tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.isa.arm_dsp.formats import WeightFormat
from nnkiln.backend.kernels.isa.arm_dsp.products import Shape
from nnkiln.targets import Target

_MOST_INSTRUCTIONS, _COLD_INSTRUCTIONS = 480, 70
_EPILOGUE_INSTRUCTIONS = 56


@dataclass(frozen=True)
class Tuning:
    pipelined: bool
    dual_issue: bool
    most_instructions: int
    """In a tile's products. With its epilogue, they fit the code cache."""
    cached_bytes: int
    """The longest run of constants that stays in its cache, however it is aligned."""

    @classmethod
    def small(cls) -> Tuning:
        return cls(pipelined=False, dual_issue=False, most_instructions=0, cached_bytes=0)

    def shape(self, form: WeightFormat, pixels: int = 1, **sizes: Any) -> Shape:
        """With two instructions a cycle, loads are free, and keeping inputs would only stall."""
        return Shape(
            form,
            pixels,
            pipelined=self.pipelined,
            keeps_inputs=not self.dual_issue,
            most_instructions=self.most_instructions,
            **sizes,
        )

    def cold(self, shape: Shape) -> Shape:
        return replace(shape, most_instructions=min(self.most_instructions, _COLD_INSTRUCTIONS))


def tuning_for(target: Target) -> Tuning:
    assert target.timing
    pipeline, flash = target.timing.pipeline, target.timing.flash
    most, cached = _MOST_INSTRUCTIONS, 0
    if flash and flash.code_cache:
        room = int(flash.code_cache / Thumb.bytes_per_instruction) - _EPILOGUE_INSTRUCTIONS
        most = min(most, max(room, _COLD_INSTRUCTIONS))
    if flash:
        cached = flash.code_cache // 2 if flash.shared_cache else flash.data_cache
        cached -= flash.line_bytes or flash.read_bytes
    return Tuning(not pipeline.rules["load"].overlaps_load, pipeline.dual_issue, most, cached)
