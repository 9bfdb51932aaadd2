"""Compile trained neural networks to small, fast, bit-exact C."""

from importlib import import_module
from typing import TYPE_CHECKING

from nnkiln.support.errors import CheckError, InputError, NnkilnError

__all__ = [
    "Build",
    "CheckError",
    "Device",
    "InputError",
    "Model",
    "NnkilnError",
    "Profile",
    "Quantized",
    "Verification",
    "compile",
    "load",
    "quantize",
    "tvmc_compile",
]

__version__ = "0.1.0"

if TYPE_CHECKING:
    from nnkiln.api import (
        Build,
        Device,
        Model,
        Profile,
        Quantized,
        Verification,
        compile,
        load,
        quantize,
        tvmc_compile,
    )
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `nnkiln --help` does not wait for NumPy.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("nnkiln.api"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
