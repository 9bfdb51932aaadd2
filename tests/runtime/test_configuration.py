import pytest

from nnkiln import InputError
from nnkiln.runtime import Configuration

CLEAN = """\
numFrames = 3
inData = "my frames #1.y"
netBinFile = net.tflite
inWidth = 224
enableTrace = true
quantMargin = 0
layerIndex2LayerGroupId = { {12, 2}, {13, 2} }
"""


def read(folder, content):
    (folder / "net.cfg").write_bytes(content)
    configuration = Configuration()
    assert configuration.read_from_file(folder / "net.cfg")
    return configuration


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(" = ", "=").replace(", ", ",").rstrip().encode(),
        CLEAN.replace(" = ", "\t=  ").replace("\n", "  # why\n\n  # more\n ").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "net.tflite").touch()
    assert read(tmp_path, saved) == Configuration(
        str(tmp_path / "net.tflite"),
        {12: 2, 13: 2},
        num_frames=3,
        in_data="my frames #1.y",
        width=224,
        enable_layer_dump=True,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\nnumframes = 1", "line 2: unknown key 'numframes'\n  Did you mean numFrames"),
        (b"inWidth = 2.5", "line 1: '2.5' is not a whole number"),
        (b"inWidth 224", "line 1: .* not of the form key = value"),
        (b"layerIndex2LayerGroupId = { {1,2}", "line 1: cannot read"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_an_empty_path_stays_empty_and_long_blanks_are_read(tmp_path):
    (tmp_path / "net.cfg").write_text(f"inData =\noutData = a{' ' * 200_000}b # note\n")
    configuration = Configuration()
    configuration.read_from_file(tmp_path / "net.cfg")
    assert (configuration.in_data, configuration.out_data.split()) == ("", ["a", "b"])
