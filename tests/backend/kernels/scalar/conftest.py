import pytest


@pytest.fixture(params=["cortex-m0", "cortex-m3", "rv32imc"])
def target(request):
    return request.param
