"""What the user chooses about a quantization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from nnkiln.support.errors import InputError
from nnkiln.support.options import ActivationType, EdgeType, Estimator, WeightType


@dataclass(frozen=True)
class Settings:
    ranges: Estimator = "mse"
    activations: ActivationType = "int8"
    weights: WeightType = "int8"
    edges: EdgeType = "int8"
    """The type of the inputs and outputs."""
    bias_correction: bool = True
    split_outputs: bool = False

    def __post_init__(self) -> None:
        choices = {
            "ranges": Estimator,
            "activations": ActivationType,
            "weights": WeightType,
            "edges": EdgeType,
        }
        for name, kind in choices.items():
            if getattr(self, name) not in get_args(kind):
                raise InputError(
                    f"the {name} cannot be {getattr(self, name)!r}",
                    f"Choose one of {', '.join(get_args(kind))}.",
                )
        if self.activations == "int16" and self.weights == "int4":
            raise InputError(
                "int4 weights need int8 activations", "TFLite Micro has no layers of both kinds."
            )
        if self.activations == "int8" and self.edges == "int16":
            raise InputError("int16 edges need int16 activations", "Add --activations int16.")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.activations)
