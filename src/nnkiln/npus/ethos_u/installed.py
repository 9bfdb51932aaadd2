"""Vela is an optional package. It has the decoder of weights as well as the compiler."""

from importlib import metadata

from nnkiln.support.extras import EXTRAS, missing

_PACKAGE = EXTRAS["npu"].package


def require_vela() -> metadata.Distribution:
    try:
        return metadata.distribution(_PACKAGE)
    except metadata.PackageNotFoundError:
        raise missing("npu") from None
