"""Inputs for a model: arrays that the user passes, and the files that hold them."""

from nnkiln.apps.samples.preprocessing import Numbers, Preprocessing
from nnkiln.apps.samples.stream import Data, Origin, Samples, read_samples
from nnkiln.apps.samples.values import Sample, conform_sample

__all__ = [
    "Data",
    "Numbers",
    "Origin",
    "Preprocessing",
    "Sample",
    "Samples",
    "conform_sample",
    "read_samples",
]
