import pickle
import zipfile

import pytest

from nnkiln.formats import read_model
from nnkiln.formats.selection import Selection
from nnkiln.support.errors import InputError
from tests.support.builder import Builder
from tests.support.corpus import corpus_path


def small_model():
    b = Builder()
    b.dense(b.input((1, 40)), 30)
    return b.tflite()


def refusal(path):
    with pytest.raises(InputError) as caught:
        read_model(path)
    assert str(path) in caught.value.summary
    return str(caught.value)


def test_a_model_is_read_whatever_its_name(tmp_path):
    path = tmp_path / "mon modèle (1).bin"
    path.write_bytes(small_model())
    assert read_model(path).outputs[0].shape == (1, 30)


def test_a_missing_file_and_a_directory_are_refused(tmp_path):
    assert "does not exist" in refusal(tmp_path / "model.tflite")
    assert "is a directory" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"abc", "is not a TFLite model"),
        (b"unsigned char model[] = {0x1c, 0x00};", "is not a TFLite model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", "Keras HDF5"),
        (pickle.dumps({"weights": [1]}), "never loaded"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "torch.onnx.export"),
        (b'\x40\0\0\0\0\0\0\0{"weight":', "safetensors"),
        (b"\x08\x01\x12\x80\x01\n", "from_saved_model"),
        (b"\n\x05LeNet\xa2\x06\x10\n\x04data", "Caffe"),
        (b"\n\n<!DOCTYPE html>\n<html>", "a web page"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "truncated or damaged"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, contents, message):
    (tmp_path / "model.tflite").write_bytes(contents)
    assert message in refusal(tmp_path / "model.tflite")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tidl_param_mnist.bin", "tidl_net_"),
        ("net.caffemodel", ".prototxt"),
        ("notes.txt", "(.onnx)"),
    ],
)
def test_a_file_without_a_mark_is_told_by_its_name(tmp_path, name, message):
    (tmp_path / name).write_bytes(bytes(range(90, 20, -1)))
    assert message in refusal(tmp_path / name)


def test_a_saved_model_s_folder_gets_advice(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    assert "tf2onnx" in refusal(tmp_path)


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    (tmp_path / "model.onnx").write_bytes(pickle.dumps(Trap()))
    assert "pickle" in refusal(tmp_path / "model.onnx")
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize(
    ("member", "message"),
    [("metadata.json", "Keras"), ("model/data.pkl", "PyTorch"), ("a.tflite", "zip")],
)
def test_archives_are_told_apart(tmp_path, member, message):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr(member, "{}")
    assert f"looks like a {message}" in refusal(tmp_path / "model")


def test_a_truncated_file_is_refused(tmp_path):
    (tmp_path / "model.tflite").write_bytes(small_model()[:900])
    assert "is truncated or damaged" in refusal(tmp_path / "model.tflite")


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nnkiln.formats.contents.MAX_FILE_BYTES", 1000)
    (tmp_path / "model.tflite").write_bytes(small_model())
    assert "the limit is 1,000" in refusal(tmp_path / "model.tflite")


def test_no_real_model_is_called_damaged():
    paths = sorted(corpus_path("models").glob("*/*.tflite"))
    assert paths
    for path in paths:
        try:
            read_model(path)
        except InputError as error:
            assert "not supported" in error.summary


def test_what_a_file_has_that_is_not_compiled_is_named():
    with pytest.raises(InputError, match="look-up table compression"):
        read_model(corpus_path("cases/faults/compressed.tflite"))
    (notice,) = read_model(corpus_path("cases/faults/two_signatures.tflite")).notices
    assert "only signature 'serving_default' is compiled, and not 'second'" in notice


def test_a_frozen_recurrent_model_is_read_after_its_front_end():
    pytest.importorskip("tensorboard")
    path = corpus_path("cases/refused/kws_gru_frozen.pb")
    with pytest.raises(InputError, match=r"--cut-inputs Reshape\."):
        read_model(path)
    assert read_model(path, Selection(cut_inputs=("Reshape",))).outputs[0].shape == (1, 12)
