import numpy as np
import pytest

from tests.support.front_end import add_detection
from tests.support.stateful import sequence
from tests.support.stored import StoredModel, assert_sequence_agrees, litert_sequence, load

REGULAR = {"use_regular_nms": True}
CASES = [
    (60, 4, {}),
    (40, 3, {"num_classes": 3, "depth": 6, "max_detections": 30, "nms_iou_threshold": 0.2}),
    (30, 6, {"max_classes_per_detection": 3}),
    (5, 2, {"nms_score_threshold": 0.9}),
    (60, 5, REGULAR),
    (50, 4, REGULAR | {"detections_per_class": 2, "num_classes": 4, "max_detections": 12}),
    (40, 3, REGULAR | {"max_detections": 40, "nms_iou_threshold": 0.2}),
]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_fast_and_regular_suppression_find_the_references_boxes(dtype):
    rng, stored = np.random.default_rng(0), StoredModel()
    g = stored.subgraph()
    for boxes, columns, options in CASES:
        add_detection(g, rng, dtype, boxes, columns, **options)
    model = load(stored.tflite())
    samples = sequence(model, 3)
    if dtype == "uint8":
        # Many equal scores, whose order matters.
        samples[0][1::2] = [scores & 0xE0 for scores in samples[0][1::2]]
        # The reference leaves open the order of one box's equal classes.
        for sample in samples:
            sample[5] = sample[5] & 0xF8 | np.arange(6, dtype=np.uint8)
    expected = litert_sequence(stored.tflite(), samples)
    for outputs in expected:
        for number, (_, _, options) in enumerate(CASES):
            *lists, found = outputs[4 * number : 4 * number + 4]
            for values in lists:
                # The reference leaves unused places as it found them.
                values[0, int(found[0]) * options.get("max_classes_per_detection", 1) :] = 0
    assert 1 < expected[0][7][0] < 30, "suppression must have removed some boxes"
    assert_sequence_agrees(model, samples, expected)
