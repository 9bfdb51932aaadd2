import json

import numpy as np
import pytest

import nnkiln
from tests.support.builder import Builder
from tests.support.oracles import tflite_micro


@pytest.fixture
def builder():
    b = Builder(seed=1)
    x, y = b.input((1, 6, 6, 4)), b.input((1, 6, 6, 4))
    b.dense(b.add(b.conv(x, 4), y), 5)
    return b


@pytest.fixture
def model(builder, tmp_path):
    path = tmp_path / "two inputs.tflite"
    path.write_bytes(builder.tflite())
    return nnkiln.load(str(path))


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("memories", [{}, {"dtcm": 200, "sram": "64K"}])
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_a_device_gives_tflite_micros_outputs(builder, model, target, memories):
    inputs = builder.random_inputs()
    with nnkiln.compile(model, target=target, memories=memories).open() as device:
        outputs = device.run(*inputs)
        with pytest.raises(nnkiln.InputError, match="takes 2 input"):
            device.run(inputs[0])
    assert np.array_equal(outputs, tflite_micro(builder.tflite(), inputs))


def test_the_same_model_gives_the_same_files_wherever_it_lies(builder, model, tmp_path):
    elsewhere = tmp_path / "élan" / model.path.name
    elsewhere.parent.mkdir()
    elsewhere.write_bytes(builder.tflite())
    nnkiln.compile(model, "cortex-m4").save(tmp_path / "a")
    nnkiln.compile(nnkiln.load(elsewhere), "cortex-m4").save(tmp_path / "b")
    assert listing(tmp_path / "a") == listing(tmp_path / "b")


def test_the_report_has_the_fixed_fields(model, tmp_path):
    nnkiln.compile(model, "cortex-m4").save(tmp_path)
    report = json.loads((tmp_path / "two_inputs.json").read_text())
    macs = [6 * 6 * 4 * 3 * 3 * 4, 0, 6 * 6 * 4 * 5]
    assert [layer["macs"] for layer in report["layers"]] == macs
    assert [(each["device"], each["macs"]) for each in report["groups"]] == [
        ("cortex-m4", sum(macs))
    ]
    assert report["ram_bytes"] > report["arena_bytes"] >= 2 * 6 * 6 * 4
    assert report["flash_bytes"] > 4 * 3 * 3 * 4 + 6 * 6 * 4 * 5
    assert (report["schema_version"], report["flash_measured"]) == (1, False)


def test_saving_again_replaces_our_files_for_that_name_and_no_others(model, tmp_path):
    out = tmp_path / "out"
    nnkiln.compile(model, "cortex-m4", name="other").save(out, lib=True)
    (out / "main.c").write_text("mine")
    others = listing(out)
    nnkiln.compile(model, "cortex-m4", name="net").save(out, lib=True)
    assert (out / "libnet.a").exists()
    again = nnkiln.compile(model, "portable", name="net")
    again.save(out)
    again.save(tmp_path / "fresh")
    assert listing(out) == others | listing(tmp_path / "fresh")


@pytest.mark.parametrize("mine", ["net.c", "net.json", "libnet.a"])
def test_a_users_file_of_the_same_name_is_not_replaced(model, tmp_path, mine):
    (tmp_path / mine).write_text("mine")
    before = listing(tmp_path)
    with pytest.raises(nnkiln.InputError, match="did not write it"):
        nnkiln.compile(model, name="net").save(tmp_path, lib=True)
    assert listing(tmp_path) == before


def test_our_sources_are_recognised_without_their_report(model, tmp_path):
    nnkiln.compile(model, "cortex-m4", name="net").save(tmp_path)
    (tmp_path / "net.json").unlink()
    build = nnkiln.compile(model, "portable", name="net")
    build.save(tmp_path)
    assert (tmp_path / "net.c").read_text() == build.files["net.c"]


def test_a_library_that_fails_to_build_leaves_earlier_output_whole(model, tmp_path):
    nnkiln.compile(model, name="net").save(tmp_path)
    before = listing(tmp_path)
    with pytest.raises(nnkiln.InputError, match="no-such-option"):
        nnkiln.compile(model, "cortex-m4", name="net", cflags="--no-such-option").save(
            tmp_path, lib=True
        )
    assert listing(tmp_path) == before
