import zipfile

import numpy as np
import pytest

from nnkiln.formats.metadata import Metadata, read_metadata
from tests.apps.vision.toys import colour_classifier
from tests.support.corpus import corpus_path

SSD = "models/vision/ssd_mobilenet_v1_coco_uint8_postprocess.tflite"


@pytest.mark.parametrize(
    ("model", "count", "first", "mean", "std"),
    [
        (SSD, 90, "person", (127.5,), (127.5,)),
        (
            "models/vision/mobilenet_v1_0.25_128_uint8.tflite",
            1001,
            "background",
            (127.5,),
            (127.5,),
        ),
        ("models/agpl/yolo11n_256_coco80_int8.tflite", 80, "person", (), (255,)),
        pytest.param(
            "models/agpl/yolo26n_256_person_qdq.onnx",
            1,
            "item",
            (),
            (255,),
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_published_models_give_their_labels_and_scaling(model, count, first, mean, std):
    found = read_metadata(corpus_path(model))
    assert (len(found.labels), found.labels[0], found.mean, found.std) == (count, first, mean, std)


def test_ultralytics_json_is_read_and_a_damaged_one_is_only_a_notice(tmp_path):
    path = tmp_path / "model.tflite"

    def with_file(text):
        path.write_bytes(colour_classifier())
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("metadata.json", text)
        return read_metadata(path)

    found = with_file('{"task": "pose", "names": {"1": "b", "0": "a"}}')
    assert found == Metadata(labels=("a", "b"), std=(255,), task="pose")
    assert "damaged" in with_file('{"names": ').notices[0]


def test_no_damage_to_the_metadata_is_fatal(tmp_path):
    data = corpus_path("models/vision/mobilenet_v1_0.25_128_uint8.tflite").read_bytes()
    start, rng, noticed = data.index(b"M001") - 4, np.random.default_rng(0), 0
    for place in rng.integers(start, start + 500, 100):
        (tmp_path / "model.tflite").write_bytes(data[:place] + b"\xfe" + data[place + 1 :])
        noticed += len(read_metadata(tmp_path / "model.tflite").notices)
    assert 0 < noticed < 100
