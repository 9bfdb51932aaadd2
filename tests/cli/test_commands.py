import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nnkiln.backend import compiler, stages
from tests.support.builder import Builder
from tests.support.oracles import tflite_micro

ODD_NAME = "[bold]a[/red] */ \x1b[2J\n:smile:"
MODEL = "my modèle.tflite"
M4 = ("--target", "cortex-m4")


@pytest.fixture(autouse=True)
def builder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder(seed=4)
    b.dense(b.conv(b.input((1, 8, 8, 2)), 4, name=ODD_NAME), 3)
    Path(MODEL).write_bytes(b.tflite())
    return b


@pytest.mark.parametrize(
    "command",
    [
        ("inspect", MODEL),
        ("compile", MODEL, *M4, "--lib"),
        ("verify", MODEL, *M4),
        ("profile", MODEL, *M4, "--trade-offs"),
        ("profile", MODEL),
        ("targets",),
        ("doctor",),
        ("demo",),
    ],
    ids=lambda command: command[0],
)
def test_a_command_reports_as_text_or_as_json_alone(nnkiln, command):
    text = nnkiln(*command).out
    assert len(text.splitlines()) > 3
    assert "\x1b" not in text
    assert json.loads(nnkiln(*command, "--json").out)["schema_version"] == 1


def test_a_tensors_name_stays_text(nnkiln):
    assert r"[bold]a[/red] */ \x1b[2J\n:smile:" in nnkiln("inspect", MODEL).out
    assert json.loads(nnkiln("inspect", MODEL, "--json").out)["layers"][0]["name"] == ODD_NAME


def test_compile_prints_the_report_that_it_saves(nnkiln):
    options = (
        "--optimize",
        "ram",
        "--ram-budget",
        "48 kB",
        "--memory",
        "a=1K",
        "--memory",
        "b=0x800",
    )
    report = json.loads(nnkiln("compile", MODEL, *options, "-o", "a b/ü", "--json").out)
    assert report == json.loads(Path("a b/ü/my_modele.json").read_text())
    assert (
        report["options"].items()
        >= {
            "optimize": "ram",
            "ram_budget": 48 * 1024,
            "memories": [{"name": "a", "capacity": 1024}, {"name": "b", "capacity": 2048}],
            "iso_c": False,
        }.items()
    )


def test_run_saves_tflite_micros_outputs_for_each_sample(nnkiln, builder):
    samples = [builder.random_inputs() for _ in range(3)]
    np.save("x.npy", [x for (x,) in samples])
    nnkiln("run", MODEL, *M4, "--input", "x.npy", "--output", "y.npz")
    with np.load("y.npz") as saved:
        expected = [tflite_micro(builder.tflite(), sample)[0] for sample in samples]
        assert np.array_equal(saved["output0"], expected)


def test_the_demo_classifies_its_drawing(nnkiln):
    result = json.loads(nnkiln("demo", "--json").out)
    assert result["predicted"] == result["drawn"]
    assert result["verification"]["exact"]


def test_a_mismatch_exits_1_and_is_still_reported_as_json(nnkiln, monkeypatch):
    generate = compiler.generate

    def with_wrong_bias(graph, target, options):
        first, last = graph.nodes
        x, weights, bias = last.inputs
        wrong = replace(last, inputs=(x, weights, replace(bias, data=bias.data + 5000)))
        return generate(replace(graph, nodes=(first, wrong)), target, options)

    monkeypatch.setattr(stages, "generate", with_wrong_bias)
    printed = nnkiln("verify", MODEL, "--json", status=1)
    assert json.loads(printed.out)["mismatch"]["layer"] == 1
    assert "layer 1 (FULLY_CONNECTED" in printed.err


def test_a_budget_that_cannot_be_met_exits_1_and_writes_nothing(nnkiln):
    assert MODEL in nnkiln("compile", MODEL, *M4, "--ram-budget", "16", status=1).err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("inspect", "absent.tflite"), "absent.tflite"),
        (("compile", "x.npy"), "looks like a NumPy array"),
        (("compile", MODEL, "--target", "cortex-4m"), "Did you mean"),
        (("compile", MODEL, "--name", "my-net"), "Try --name my_net"),
        (("compile", MODEL, "--ram-budget", "plenty"), "cannot read 'plenty'"),
        (("compile", MODEL, "--memory", "64K"), "NAME=SIZE"),
        (("compile", MODEL, "--memory", "a=1K", "--memory", "a=2K"), "given twice"),
        (("compile", MODEL, "--optimize", "size"), "speed"),
        (("compile", MODEL, "--cc", "no-such-cc"), "cannot find the C compiler"),
        (("compile", MODEL, "-o", "x.npy"), "it is a file"),
        (("run", MODEL, "--input", "x.npy"), "(1, 8, 8, 2)"),
        (("run", MODEL, "--input", "absent.npy"), "cannot read absent.npy"),
        (("run", MODEL, "--input", "x.npz", "--output", "x.npz"), "would replace the input"),
        (("verify", MODEL, "--data", MODEL), "not a kind of sample file"),
        (("verify", MODEL, "--tolerance", "nan"), "tolerance"),
    ],
)
def test_bad_input_exits_2_with_its_cause(nnkiln, command, message):
    np.save("x.npy", np.zeros(5, np.int8))
    np.savez("x.npz", np.zeros((1, 8, 8, 2), np.int8))
    printed = nnkiln(*command, status=2)
    assert message in printed.err
    assert printed.out == ""


@pytest.mark.parametrize(
    ("command", "unneeded"), [(("--version",), "numpy"), (("compile", MODEL, *M4), "unicorn")]
)
def test_a_command_does_not_load_what_it_does_not_need(command, unneeded):
    python = [sys.executable, "-X", "importtime", "-m", "nnkiln"]
    imported = subprocess.run([*python, *command], capture_output=True, check=True).stderr
    assert b"typer" in imported
    assert unneeded.encode() not in imported


def test_inspect_says_which_layers_miss_the_tuned_kernels_and_why(nnkiln):
    b = Builder()
    b.reshape(b.conv(b.max_pool(b.input((1, 8, 8, 3))), 4), (1, 64))
    Path(MODEL).write_bytes(b.tflite())
    assert "Layer 0 uses portable C: it has fewer than four" in nnkiln("inspect", MODEL).out
    layers = json.loads(nnkiln("inspect", MODEL, "--json").out)["layers"]
    assert [layer["kernels"] for layer in layers] == [["portable"], ["arm-dsp conv"], []]
