"""Run a model on a sliding window, computing only what the newest time steps change."""

from nnkiln.passes.streaming.increments import compute_increments
from nnkiln.passes.streaming.window import over_window

__all__ = ["compute_increments", "over_window"]
