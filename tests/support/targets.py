"""One target for each set of kernels, so that a new set meets every property test."""

import pytest

from nnkiln.targets import all_targets

_FIRST_OF_SET = {}
for _target in all_targets():
    if _target.kernels and _target.name != "host":
        _FIRST_OF_SET.setdefault(_target.kernels, _target)

TUNED = tuple(target.name for target in _FIRST_OF_SET.values())

# These have quick tests of their own, with layers that suit their kernels.
_TESTED_APART = ("hexagon-v65", "hifi4", "c66x", "aarch64-neon", "armv7-neon", "rv32-vector")
_QUICK = tuple(name for name in TUNED if name not in _TESTED_APART)


def every_set(quick=_QUICK, portable=False):
    """Parameters for `target`. Those not in `quick` are left to the sweep."""
    params = [
        pytest.param(
            target.name,
            marks=[
                pytest.mark.skipif(
                    target.proof == "compiled only",
                    reason=f"this machine cannot run {target.name}",
                ),
                *[pytest.mark.sweep] * (target.name not in quick),
            ],
        )
        for target in _FIRST_OF_SET.values()
    ]
    return ["portable"] * portable + params


def quick_on_m4(portable=False):
    return every_set(["cortex-m4"], portable)
