"""Make property tests repeatable, and keep the tests' builds out of the user's cache."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("NNKILN_CACHE", str(Path(__file__).resolve().parents[1] / "build" / "cache"))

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
