"""The public interface: load a model, compile it, then save, run, verify or profile it."""

from nnkiln.api.build import Build
from nnkiln.api.compiling import compile, tvmc_compile
from nnkiln.api.model import Model, load
from nnkiln.api.quantizing import Quantized, quantize
from nnkiln.execute.devices import Device
from nnkiln.execute.profile import Profile
from nnkiln.execute.verify import Verification

__all__ = [
    "Build",
    "Device",
    "Model",
    "Profile",
    "Quantized",
    "Verification",
    "compile",
    "load",
    "quantize",
    "tvmc_compile",
]
