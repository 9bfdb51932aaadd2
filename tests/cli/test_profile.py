import json

import pytest

from nnkiln import targets
from tests.support.builder import Builder

BOTH = ("--target", "cortex-m4", "-t", "cortex-m0")


@pytest.fixture
def nnkiln(nnkiln, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder(seed=4)
    b.dense(b.conv(b.input((1, 8, 8, 2)), 4), 3)
    (tmp_path / "m.tflite").write_bytes(b.tflite())

    return lambda command, *arguments, status=0: nnkiln(
        command, "m.tflite", *arguments, status=status
    )


def test_each_column_is_what_its_target_gives_alone(nnkiln):
    together = json.loads(nnkiln("profile", *BOTH, "--json").out)["profiles"]
    names = ["cortex-m4", "cortex-m0"]
    alone = [json.loads(nnkiln("profile", "-t", name, "--json").out) for name in names]
    assert [each.pop("label") for each in together] == names
    totals = [each.pop("totals") for each in together]
    assert [each["estimated_cycles"]["basis"] for each in totals] == ["estimated", "estimated"]
    assert together == alone
    lines = [line.split() for line in nnkiln("profile", *BOTH, "--trade-offs").out.splitlines()]
    assert ["#", "Operator", *names] in lines
    assert ["CPU", "instructions", *(f"{each['instructions']:,}" for each in alone)] in lines
    assert ["CPU", "cycles", *(f"~{each['estimated_cycles']:,}" for each in alone)] in lines


def test_cycles_are_estimated_only_for_a_core_with_a_model(nnkiln):
    profile = json.loads(nnkiln("profile", "-t", "rv32imc", "--json").out)
    assert {each["estimated_cycles"] for each in (profile, *profile["layers"])} == {None}
    assert "cycles" not in nnkiln("profile", "-t", "rv32imc").out


def test_a_target_that_cannot_run_fails_the_command_but_leaves_the_others(nnkiln, monkeypatch):
    targets.all_targets()
    monkeypatch.setattr(targets, "machine_features", set)
    printed = nnkiln("profile", "-t", "x86-64-vnni", "-t", "cortex-m4", status=2)
    assert "CPU instructions" in printed.out
    assert "x86-64-vnni is unavailable" in printed.out
    assert "cannot run code" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compile", *BOTH), "takes one --target"),
        (("verify", *BOTH), "takes one --target"),
        (("run", *BOTH, "-i", "x.npy"), "takes one --target"),
        (("inspect", *BOTH), "takes one --target"),
        (("profile", *BOTH, "--html", "x.html"), "--html takes one"),
        (("profile", *BOTH, "--port", "COM5"), "--port takes one"),
        (("profile", *BOTH, "-t", "m44"), "unknown target"),
    ],
)
def test_targets_that_a_command_cannot_take_are_refused(nnkiln, arguments, message):
    printed = nnkiln(*arguments, status=2)
    assert message in printed.err
    assert not printed.out
