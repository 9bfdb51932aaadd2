import numpy as np
import pytest
from PIL import Image

import nnkiln
from nnkiln.support.errors import InputError
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.editing import pack, unpack
from tests.support.npus import as_neutron, load, vela
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick


@pytest.fixture(scope="module")
def source():
    """Vela makes two jobs of it, and the first leaves the pool's result for the second."""
    b = Builder(seed=1)
    x = b.conv(b.input((1, 16, 16, 3)), 8)
    b.add(b.conv(b.depthwise(x, 5, stride=4), 8), b.max_pool(x, 4))
    return b


@pytest.fixture(scope="module")
def converted(source):
    return vela(source.tflite(), "ethos-u55-64")[0]


def test_a_file_from_vela_gives_what_its_source_gives(source, converted):
    build, sample = nnkiln.compile(load(converted), "cortex-m33"), source.random_inputs()
    devices = [group["device"] for group in build.report()["groups"]]
    assert devices == ["ethos-u55-64", "cortex-m33", "ethos-u55-64"]
    with build.open() as device:
        assert_close_enough(device.run(*sample), tflite_micro(source.tflite(), sample))
    assert any("reference too" in warning for warning in build.verify(count=1).warnings)


@pytest.mark.parametrize("npu", quick(["ethos-u65-256", "ethos-u85-1024"], "ethos-u85-1024"))
def test_jobs_that_share_a_cache_give_what_their_source_gives(source, npu):
    flags = ("--memory-mode", "Dedicated_Sram_256KB", "--ignore-ops", "DEPTHWISE_CONV_2D")
    content, _ = vela(source.tflite(), npu, *flags)
    sample = source.random_inputs()
    with nnkiln.compile(load(content), "cortex-m33", optimize="ram").open() as device:
        assert_close_enough(device.run(*sample), tflite_micro(source.tflite(), sample))


def test_a_job_cannot_be_cut_from_those_before_it(converted, tmp_path):
    (tmp_path / "m.tflite").write_bytes(converted)
    with pytest.raises(InputError, match="without the earlier ones"):
        nnkiln.load(tmp_path / "m.tflite", cut_inputs="depthwise_conv_2d_1")


def test_a_file_from_an_old_vela_tells_a_person_from_none():
    model = nnkiln.load(corpus_path("models/tflm/person_detect_vela.tflite"))
    with nnkiln.compile(model, "cortex-m33").open() as device:
        for label, name in enumerate(("no_person", "person")):
            pixels = np.asarray(Image.open(corpus_path(f"samples/person/{name}.bmp")))
            (scores,) = device.run(pixels.view(np.int8).reshape(1, 96, 96, 1))
            assert scores.argmax() == label


def test_a_file_for_another_npu_is_refused(source, converted):
    with pytest.raises(InputError, match="for ethos-u55-64, and cannot run on ethos-u55-128"):
        nnkiln.compile(load(converted), "cortex-m33", npu="ethos-u55-128")
    with pytest.raises(InputError, match="for neutron-mcxn, and cannot run on neutron-rt700"):
        nnkiln.compile(load(as_neutron(source.tflite(), ["ADD"])), npu="neutron-rt700")


def operand(model, position):
    graph = model.subgraphs[0]
    return graph.tensors[graph.operators[0].inputs[position]]


def change(position, edit):
    def damage(model):
        buffer = model.buffers[operand(model, position).buffer]
        buffer.data = np.frombuffer(edit(buffer.data.tobytes()), np.uint8)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (change(0, lambda old: b"XXXX" + old[4:]), "lacks the mark COP1"),
        (change(0, lambda old: b"COP2" + old[4:]), "does not take"),
        (change(0, lambda old: old[:-8]), "cut short"),
        (change(0, lambda old: old[:32] + b"\xab\x03\0\0" + old[36:]), "unknown command"),
        (change(0, lambda old: old[:11] + b"\x20" + old[12:]), "for ethos-u85-64"),
        (change(1, lambda old: old[:16]), "of region 0, which has 16"),
        (lambda model: setattr(operand(model, 2), "shape", [64]), "of region 1, which has 64"),
        (lambda model: setattr(model, "metadata", []), "lacks Vela's plan"),
    ],
)
def test_a_damaged_job_is_refused_when_it_is_read(converted, damage, message):
    model = unpack(converted)
    damage(model)
    with pytest.raises(InputError, match=message):
        load(pack(model))


def test_damaged_microcode_is_refused(source):
    with pytest.raises(InputError, match="microcode lacks the mark"):
        load(as_neutron(source.tflite(), ["ADD"]).replace(b"nMCd", b"oops"))
