"""Resize video frames in compiled C, since Pillow takes longer over one than decoding it does."""

from __future__ import annotations

import ctypes
from functools import cache, lru_cache
from importlib import resources
from typing import Any

import numpy as np

from nnkiln.apps.samples.images import Layout
from nnkiln.apps.vision.resampling import WEIGHT_BITS, Axis, plan_resampling
from nnkiln.execute.toolchains import find_toolchain
from nnkiln.ir import Array
from nnkiln.support.options import Resize
from nnkiln.targets import find_target

_ROWS = 4
"""How many `filter_across` takes at once."""


class _Table(ctypes.Structure):
    """`struct axis`. Across, taps come in pairs, with a weight for each of a pair's eight lanes."""

    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("count", "taps")),
        *((name, ctypes.c_void_p) for name in ("firsts", "weights")),
    )

    def __init__(self, axis: Axis, paired: bool) -> None:
        taps = axis.widest + axis.widest % 2 * paired
        weights = np.zeros((len(axis.taps), taps), np.uint32)
        for row, (_, count, start) in zip(weights, axis.taps, strict=True):
            row[:count] = axis.weights[start : start + count]
        if paired:
            weights = np.pad(weights.reshape(-1, 2).repeat(3, 1), ((0, 0), (0, 2)))
        self._held = np.array([first for first, _, _ in axis.taps], np.uint32), weights
        super().__init__(len(axis.taps), taps, *(each.ctypes.data for each in self._held))


class Resizer:
    """For frames of one size. Several threads may use it at once."""

    def __init__(self, size: tuple[int, int], layout: Layout, resize: Resize) -> None:
        plan = plan_resampling(size, layout, resize)
        self.placement, self._margins = plan.placement, plan.blank
        across, down = plan.across, plan.down
        self._corner = np.s_[down.margin :, across.margin :]
        self._across, self._down = _Table(across, paired=True), _Table(down, paired=False)

    def fit(self, frame: Array) -> Array:
        """Give the input's RGB pixels, from rows of BGR ones."""
        (height, width, _), across = frame.shape, self._across
        picture = self._margins.copy()
        scratch = (
            np.empty((_ROWS, width + across.taps + 1, 3), np.uint8),
            np.empty((height + _ROWS, 3 * across.count + 1), np.uint8),
            np.empty(3 * across.count, np.uint32),
        )
        _compiled()(
            *(frame.ctypes.data, width, height, frame.strides[0], across, self._down),
            *(picture[self._corner].ctypes.data, picture.strides[0]),
            *(each.ctypes.data for each in scratch),
        )
        return picture


resizer_for = lru_cache(maxsize=4)(Resizer)


@cache
def _compiled() -> Any:
    macros = [f"-DWEIGHT_BITS={WEIGHT_BITS}", f"-DROWS={_ROWS}"]
    toolchain = find_toolchain(find_target("host"), cflags=macros)
    source = (resources.files(__package__) / "resize.c").read_text("utf-8")
    function = ctypes.CDLL(str(toolchain.link_shared({"resize.c": source}))).resize
    pointer, size, table = ctypes.c_void_p, ctypes.c_size_t, ctypes.POINTER(_Table)
    function.argtypes = [pointer, *[size] * 3, table, table, pointer, size, *[pointer] * 3]
    function.restype = None
    return function
