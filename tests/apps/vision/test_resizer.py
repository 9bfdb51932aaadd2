"""A video's frames are resized in C, and must become what Pillow makes of the same picture."""

import numpy as np
import pytest
from PIL import Image

from nnkiln.apps.samples import Preprocessing
from nnkiln.apps.samples.images import image_input
from nnkiln.apps.vision.feeding import Feeding
from tests.support.cases import tensor


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
def test_a_frame_becomes_the_very_input_that_pillow_makes(resize):
    rng = np.random.default_rng(0)
    for case in range(40):
        height, rows = rng.integers(1, 200), int(rng.integers(4, 70))
        # Pillow 13 filters down first if that saves it work, and then rounds otherwise.
        width, columns = rng.integers(height, 300), int(rng.integers(4, rows + 1))
        shape = [(1, rows, columns, 3), (1, 3, rows, columns), (1, rows, columns, 1)][case % 3]
        given = tensor(shape, "uint8", 1 / 255), Preprocessing.parse(resize=resize)
        frame = rng.integers(0, 256, (height, width, 3), np.uint8)
        frame[: height // 4] = 255
        centre = 0.8 if case % 4 == 0 else 1
        left, top = int(width * (1 - centre) / 2), int(height * (1 - centre) / 2)
        middle = frame[top : height - top, left : width - left, ::-1]
        wanted, _ = image_input(Image.fromarray(middle), *given)
        fed, placement = Feeding(*given, centre=centre).feed(frame)
        np.testing.assert_array_equal(fed, wanted, strict=True)
        assert placement == Feeding(*given, centre=centre).feed(Image.fromarray(frame))[1]
