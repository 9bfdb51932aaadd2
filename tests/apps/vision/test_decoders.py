import numpy as np
import pytest

from nnkiln.apps.vision.answers import detections
from nnkiln.support.errors import InputError
from tests.apps.vision.heads import CELLS, HEADS, crowd, expected, task, tensor


@pytest.mark.parametrize("name", HEADS)
def test_each_layout_is_recognised_and_gives_the_boxes_that_it_holds(name):
    tensors, outputs, candidates = HEADS[name]
    found = detections(task(*tensors).decoder, outputs, 0.3, 0.45, 1000)
    wanted = expected(name, 0.3, 0.45)
    assert 10 < len(wanted) < len(candidates)
    np.testing.assert_allclose([[a.index, a.score, *a.box] for a in found], wanted, atol=1e-4)


def test_the_explanation_of_yolo11_s_output_is_planar():
    lines = task(tensor((1, 5, 1344)), image=tensor((1, 256, 256, 3))).decoder.explanation
    assert lines[1:6] == [
        "output0[i]: centre x",
        "output0[1344 + i]: centre y",
        "output0[2688 + i]: width",
        "output0[4032 + i]: height",
        "output0[5376 + i]: score",
    ]


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 1001)],
        [(1, 3 * CELLS, 6)],  # YOLOv5
        [(1, 116, CELLS), (1, 24, 32, 32)],  # YOLO with masks
        [(1, 1917, 4), (1, 1917, 91)],  # An SSD without its last layer
        [(1, 512, 16), (1, 512, 1), (1, 384, 1), (1, 384, 16)],
        [(1, 4, CELLS)],
    ],
)
def test_outputs_that_fit_no_decoder_are_refused_with_their_shapes(shapes):
    with pytest.raises(InputError, match="fit no decoder") as refusal:
        task(*map(tensor, shapes))
    assert all(str(shape) in str(refusal.value) for shape in shapes)


def test_a_named_decoder_overrides_the_shapes_but_must_fit():
    assert task(tensor((1, 7, 100)), decoder="yolo11").decoder.class_count == 3
    assert task(tensor((1, 7, 100)), decoder="yolo-transposed").decoder.class_count == 96
    assert task(tensor((1, CELLS, 6)), decoder="yolo-end2end").decoder.kind == "yolo-end2end"
    with pytest.raises(InputError, match="do not fit ssd"):
        task(tensor((1, 7, 100)), decoder="ssd")
    with pytest.raises(InputError, match="no decoder 'yolo99'"):
        task(tensor((1, 7, 100)), decoder="yolo99")


def test_scores_that_are_no_probabilities_are_refused():
    table = np.float32(crowd(0, 3) * 90)[None]
    with pytest.raises(InputError, match="no probability"):
        detections(task(tensor(table.shape)).decoder, [table], 0.4, 0.5, 10)


def test_scores_that_share_a_scale_with_pixels_draw_a_notice():
    (notice,) = task(tensor((1, 5, CELLS), "int8", 0.6, -128)).notices
    assert "--split-outputs" in notice
