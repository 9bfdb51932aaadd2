"""C for 16-bit words, run with a 16-bit `int`."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln.execute.stimuli import extreme_samples, random_samples
from tests.execute.toolchains.installed import need
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.corpus import CORPUS
from tests.support.draws import KINDS, Draws
from tests.support.oracles import tflite_micro
from tests.support.programs import STRICT, run, small_model


def small():
    b = Builder()
    b.dense(b.conv(b.input((1, 6, 1, 3)), 4), 5)
    return b


@pytest.mark.parametrize("path", sorted(CORPUS.glob("models/ti/*.onnx")), ids=lambda p: p.stem)
def test_ti_s_models_equal_onnxruntime(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, model = onnxruntime.InferenceSession(path, options), nnkiln.load(path)
    build = nnkiln.compile(model, "c28x")
    assert all(step.kernel == "c28x conv" for step in build.program.steps if step.macs)
    with build.open() as device:
        for (x,) in [*random_samples(model.graph, 9), *extreme_samples(model.graph).values()]:
            np.testing.assert_array_equal(
                device.run(x), session.run(None, {model.inputs[0].name: x})
            )


def test_the_code_has_nothing_that_depends_on_the_width_of_char():
    draws = Draws(7)
    outputs = [getattr(draws, kind)() for kind in KINDS for _ in range(2)]
    files = nnkiln.compile(load_built(draws.builder, *outputs), "c28x", name="net").files
    code = {name: re.sub(r"/\*.*?\*/", "", text, flags=re.S) for name, text in files.items()}
    assert not re.search(r"int8_t|mem(cpy|set|move)|\bdouble\b", "".join(code.values()))
    assert not re.search(r"\bchar\b|sizeof", code["net.c"] + code["net_weights.c"])
    assert "sum += (long)a[i] * b[i];" in code["net.c"]
    assert '#pragma DATA_SECTION(net_layer0_weights, ".const:net")' in code["net_weights.c"]


@pytest.mark.parametrize(("lowest", "bits"), [(-128, 8), (-8, 4), (-2, 2)])
def test_weights_are_packed_into_words(lowest, bits):
    b = Builder()
    b.dense(b.input((1, 1024)), 64, weights=b.rng.integers(lowest, -lowest, (64, 1024)))
    report = assert_compiled_agrees(b, target="c28x").report()
    assert 0 < report["flash_bytes"] - 64 * 1024 * bits // 8 < 2000
    assert report["inputs"][0]["bytes"] == 2 * 1024


def test_buffers_beyond_a_16_bit_index_are_reached():
    b = Builder()
    b.conv(b.transpose(b.max_pool(b.input((1, 90, 100, 9)), (1, 2)), (0, 2, 1, 3)), 2, 1)
    assert_compiled_agrees(b, target="c28x")


@pytest.mark.parametrize(
    ("right", "wrong"), [("(long)a[i] * b[i]", "a[i] * b[i] * 4 / 4"), ("word >> 8", "word >> 16")]
)
def test_what_is_right_only_with_a_32_bit_int_is_caught(right, wrong):
    build = nnkiln.compile(load_built(small()), "c28x", name="net")
    assert build.verify(count=2).passed
    files = {**build.files, "net.c": build.files["net.c"].replace(right, wrong)}
    planted = replace(build, program=replace(build.program, files=files))
    assert not planted.verify(count=2).passed


def test_the_same_files_are_right_on_an_ordinary_machine(tmp_path):
    b = small()
    nnkiln.compile(load_built(b), name="net", board="f28p55x", self_test=True).save(tmp_path)
    (x,) = b.random_inputs()
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        int main(void) {{
            static const int values[] = {{{", ".join(map(str, x.ravel()))}}};
            static net_arena arena;
            net_context net;
            if (net_init(&net, &arena) || net_self_test(&net) || NET_ERROR_ALIGNMENT != 4) return 1;
            for (int i = 0; i < NET_INPUT0_ELEMENTS; i++) net_input0(&net)[i] = values[i];
            net_run(&net);
            return fwrite(net_output0(&net), NET_OUTPUT0_BYTES, 1, stdout) != 1;
        }}""")
    assert not any("int8_t" in path.read_text() for path in tmp_path.glob("net*.[ch]"))
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined"]
    subprocess.run([need("gcc"), *flags, *tmp_path.glob("*.c"), "-o", tmp_path / "app"], check=True)
    words = np.frombuffer(subprocess.check_output(tmp_path / "app"), np.int16)
    assert words.tolist() == tflite_micro(b.tflite(), [x])[0].ravel().tolist()


def test_what_the_core_cannot_hold_or_do_is_refused():
    b = Builder()
    b.max_pool(b.input((1, 2100, 2100, 1)))
    with pytest.raises(nnkiln.InputError, match="too large for the address space of c28x"):
        nnkiln.compile(load_built(b), "c28x")
    with pytest.raises(nnkiln.InputError, match="--weights-file cannot be used with the C28x"):
        nnkiln.compile(load_built(small()), "c28x", weights_file=True)


@pytest.mark.sweep
def test_layer_groups_run_and_pass_their_self_test_in_a_project(tmp_path):
    model = small_model()
    build = assert_compiled_agrees(*model, target="c28x", groups=2, user_inputs=True)
    build.save(tmp_path, project=True)
    assert not re.search(r"\bu?int8_t\b", build.files["model.c"] + build.files["model.h"])
    run([need("gcc"), *STRICT, "-I.", *tmp_path.glob("**/*.c"), "-o", "main"], tmp_path)
    assert "passed" in run([tmp_path / "main"], tmp_path)
