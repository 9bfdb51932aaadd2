import pytest

from nnkiln.targets import find_target
from tests.backend.kernels.vector.stand_in import TARGETS, VNNI, replace_dot_product
from tests.support.sweeps import quick


@pytest.fixture(params=quick(TARGETS, *TARGETS[:3]))
def target(request, monkeypatch):
    """Each vector target. No emulator has VNNI, so a machine without it uses the stand-in."""
    if request.param == VNNI and not find_target(VNNI).runs_here:
        replace_dot_product(monkeypatch)
    return request.param
