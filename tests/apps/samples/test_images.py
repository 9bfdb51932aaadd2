import numpy as np
import pytest
from PIL import Image

from nnkiln import InputError
from nnkiln.apps.samples import Preprocessing, read_samples
from nnkiln.apps.samples.images import image_input, load_image
from nnkiln.ir import Quantization, Tensor

FLOAT = np.dtype(np.float32)
LAST, FIRST = Tensor("x", (1, 4, 6, 3), FLOAT), Tensor("x", (1, 3, 4, 6), FLOAT)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = PIXELS[..., 0]


def read(path, tensor=LAST, **options):
    return [x for (x,) in read_samples(path, [tensor], Preprocessing.parse(**options))]


def test_pixels_are_normalized_by_channel_and_laid_out_as_the_input_asks(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.PNG")
    expected = np.float32((PIXELS - np.array([1, 2, 3])) / [2, 4, 8])
    options = {"mean": "1, 2,3", "std": (2, 4, 8)}
    assert np.array_equal(read(tmp_path, LAST, **options), [[expected]])
    assert np.array_equal(read(tmp_path, FIRST, **options), [[expected.transpose(2, 0, 1)]])


def test_an_8_bit_input_is_filled_unless_a_normalization_is_given(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    tensor = Tensor("x", (1, 4, 6, 1), np.dtype(np.int8), Quantization((0.5,), (-128,)))
    assert np.array_equal(np.ravel(read(tmp_path, tensor)), GREY.ravel() - np.int16(128))
    assert np.array_equal(np.ravel(read(tmp_path, tensor, std=6)), np.rint(GREY.ravel() / 3) - 128)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.bmp", Image.fromarray(GREY), GREY[..., None]),
        ("deep.png", Image.fromarray(GREY * np.uint16(257)), GREY[..., None]),
        ("palette.gif", Image.fromarray(PIXELS).quantize(256), PIXELS),
        ("print.tif", Image.new("CMYK", (6, 4), (255, 0, 55, 0)), [0, 255, 200]),
        ("clear.png", Image.new("RGBA", (6, 4), (9, 9, 9, 0)), 255),
    ],
)
def test_every_kind_of_image_becomes_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert np.array_equal(load_image(tmp_path / name), np.broadcast_to(expected, PIXELS.shape))


def test_an_image_is_turned_as_its_exif_tag_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "a.png"), PIXELS)


@pytest.mark.parametrize(
    ("resize", "scale", "offset", "corner"),
    [("stretch", (0.25, 0.5), (0, 0), 0), ("crop", (0.5, 0.5), (-8, 0), 0),
     ("letterbox", (0.25, 0.25), (0, 4), 114)],
)  # fmt: skip
def test_the_placement_says_where_a_point_of_the_picture_went(resize, scale, offset, corner):
    picture = Image.new("RGB", (64, 32))
    picture.paste("white", (20, 4, 28, 12))
    tensor = Tensor("x", (1, 16, 16, 3), FLOAT)
    values, placement = image_input(picture, tensor, Preprocessing(resize=resize))
    assert (placement.scale, placement.offset, values[0, -1, 0, 0]) == (scale, offset, corner)
    centre = np.argwhere(values[0, ..., 0] > 150).mean(0)[::-1] + 0.5
    assert np.array_equal(centre, np.multiply((24, 8), scale) + offset)


def test_stray_files_in_a_folder_are_skipped_with_a_notice(tmp_path):
    for name in ("a.png", "b.png"):
        Image.fromarray(PIXELS).save(tmp_path / name)
    for name in ("Thumbs.db", "labels.csv", "page.jpg"):
        (tmp_path / name).write_text("1,2,3")
    samples = read_samples(tmp_path, [LAST])
    assert len(list(samples)) == 2
    assert "skipped Thumbs.db, labels.csv, page.jpg" in samples.notices[-1]


def test_a_damaged_or_oversized_image_is_named(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:80])
    with pytest.raises(InputError, match=r"cut\.png is truncated or damaged"):
        read(tmp_path)
    (tmp_path / "vast.pgm").write_bytes(b"P5 12000 12000 255 ")
    with pytest.raises(InputError, match=r"vast\.pgm is too large"):
        read(tmp_path / "vast.pgm")
