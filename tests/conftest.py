"""Make property tests repeatable, and keep the tests' builds out of the user's cache."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("NNKILN_CACHE", str(Path(__file__).resolve().parents[1] / "build" / "cache"))
# As the command line does. Collecting as often as Python would takes a tenth of a compile.
gc.set_threshold(100_000)

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def one_build_for_verify(monkeypatch):
    """`verify` leaves out its build with GCC, unless a test overrides this fixture."""
    monkeypatch.setattr("nnkiln.execute.toolchains.gcc.gcc_on_path", lambda target: None)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Only the tests that generate no C.")


@pytest.fixture(autouse=True, scope="session")
def skip_what_generates_c(request):
    """Under --quick, a test is skipped as soon as it plans a model or starts another program."""

    def skip(*_, **__):
        pytest.skip("it is not quick")

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--quick"):
            patch.setattr("nnkiln.backend.schedule.planner.Planner.__init__", skip)
            patch.setattr("nnkiln.execute.devices.device.Device.__init__", skip)
            patch.setattr("subprocess.run", skip)
        yield
