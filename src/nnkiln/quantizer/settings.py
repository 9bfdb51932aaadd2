"""What the user chooses about a quantization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from nnkiln.support.errors import InputError
from nnkiln.support.options import ActivationType, EdgeType, Estimator, WeightType

MAX_ERROR = 0.25


@dataclass(frozen=True)
class Settings:
    ranges: Estimator = "mse"
    activations: ActivationType = "int8"
    weights: WeightType = "int8"
    edges: EdgeType | None = None
    """The type of the inputs and outputs. With None it is the activations', unless it must rise."""
    bias_correction: bool = True
    split_outputs: bool = False
    max_error: float = MAX_ERROR
    keep: tuple[tuple[str, str], ...] = ()
    """Pairs of layers and their precision, as `selection.parse_keep` gives them."""

    def __post_init__(self) -> None:
        choices = {
            "ranges": (self.ranges, Estimator),
            "activations": (self.activations, ActivationType),
            "weights": (self.weights, WeightType),
            "edges": (self.edges or self.activations, EdgeType),
        }
        for name, (chosen, kind) in choices.items():
            if chosen not in get_args(kind):
                raise InputError(
                    f"the {name} cannot be {chosen!r}",
                    f"Choose one of {', '.join(get_args(kind))}.",
                )
        if self.activations == "int16" and self.weights == "int4":
            raise InputError(
                "int4 weights need int8 activations", "TFLite Micro has no layers of both kinds."
            )


def parse_error(limit: float | str) -> float:
    """A number is a fraction. So is text such as "0.25", but "25" and "25%" are percentages."""
    try:
        if isinstance(limit, str):
            number = float(limit.strip().removesuffix("%"))
            number /= 100 if "%" in limit or number > 1 else 1
        else:
            number = float(limit)
    except (TypeError, ValueError):
        number = 0
    if not number > 0:
        raise InputError(
            f"--max-error cannot be {limit!r}", "Give a share above 0, such as 25% or 0.25."
        )
    return number
