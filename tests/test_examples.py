"""Follow the examples' READMEs, command by command."""

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nnkiln.cli import main
from tests.apps.vision.heads import plain_suppression
from tests.apps.vision.toys import COLOURS, LEVELS, colour_detector, squares
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference
from tests.support.programs import STRICT, run

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Work in a copy of an example, with these files of the corpus under these names."""

    def copy(example, files):
        shutil.copytree(EXAMPLES / example, tmp_path, dirs_exist_ok=True)
        for name, source in files.items():
            shutil.copy(corpus_path(source), tmp_path / name)
        monkeypatch.chdir(tmp_path)

    return copy


def follow():
    """Give what the README's last command prints."""
    blocks = re.findall(r"```sh\n(.*?)```", Path("README.md").read_text(), re.DOTALL)
    return [obey(shlex.split(line)) for line in "".join(blocks).splitlines()][-1]


def obey(words):
    program, *given = words
    if program == "nnkiln":
        with (
            pytest.raises(SystemExit, match=r"^0$"),
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            main(given)
        return out.getvalue()
    if program == "python":
        return run([sys.executable, *given], ".")
    given = [each for word in given for each in (Path().glob(word) if "*" in word else [word])]
    warnings = STRICT if program in ("gcc", "g++") else ()
    return run([program if "/" in program else need(program), *warnings, *given], ".")


def test_firmware_names_the_words_in_a_wav_file(enter):
    need(ARM_GCC), need("qemu-system-arm")
    enter("keywords", {"kws.tflite": "models/mlperf/kws_dscnn_int8.tflite"})
    with wave.open("sound.wav", "wb") as both:
        both.setparams((1, 2, 16000, 0, "NONE", ""))
        for word in ("yes", "silence"):
            with wave.open(str(corpus_path(f"samples/kws/wav/{word}_1000ms.wav"))) as part:
                both.writeframes(part.readframes(16000))
    assert "\nyes\nsilence\n" in f"\n{follow()}"


def boxes_from_st_s_example():
    need(ARM_GCC), need("qemu-system-arm")
    lines = re.findall(r"^class .*", follow(), re.MULTILINE)
    return np.array([re.findall(r"\d+", line) for line in lines], float)


def test_st_s_calls_give_boxes_in_the_frame_on_a_cortex_m55(enter):
    enter("st", {})
    Path("yolo.tflite").write_bytes(colour_detector())
    squares(("blue", 1, 1), size=(320, 240)).save("photo.jpg", quality=95)
    (box,) = boxes_from_st_s_example()[:1]
    np.testing.assert_allclose(box[[0, 2, 3, 4, 5]], [2, 80, 40, 160, 120], atol=2)


@pytest.mark.sweep
def test_st_s_example_finds_the_people_that_litert_finds(enter):
    model, photo = "models/agpl/yolo11n_256_person_int8.tflite", "000000008021.jpg"
    enter("st", {"yolo.tflite": model, "photo.jpg": f"samples/coco/images/{photo}"})
    frame = Image.open("photo.jpg").convert("RGB").resize((320, 240))
    fitted = Image.new("RGB", (256, 256), (114, 114, 114))
    fitted.paste(frame.resize((256, 192), Image.BILINEAR), (0, 32))
    (table,) = litert_reference(Path("yolo.tflite").read_bytes(), [np.asarray(fitted)[None]])
    rows = [[0, s, x - w / 2, y - h / 2, x + w / 2, y + h / 2] for x, y, w, h, s in table[0].T]
    wanted = np.array(plain_suppression(rows, 0.4, 0.5)) * [1, 100, 320, 320, 320, 320]
    wanted = np.clip(wanted - [0, 0, 0, 40, 0, 40], 0, [0, 100, 320, 240, 320, 240])
    assert len(wanted) > 1
    # The example prints whole numbers, rounded down.
    np.testing.assert_allclose(boxes_from_st_s_example() + 0.5, wanted, atol=0.501)


def test_one_application_builds_in_nxp_s_four_ways_and_names_the_ship(enter):
    models = ("cifarnet_quant_int8.tflite", "cifarnet_quant_int8_npu.tflite")
    files = {name: f"models/nxp/{name}" for name in models}
    enter("nxp", files | {"ship.bmp": "samples/cifar10/ship.bmp"})
    # The corpus has this model only as converted for the MCX N. Nothing here runs its microcode.
    converted = Path(models[1])
    restamped = converted.read_bytes().replace(b"MCX N94x", b"IMXRT700")
    converted.unlink()
    converted.write_bytes(restamped)
    assert follow() == "ship\n"
    for way in ("cpu", "dsp", "npu-cpu", "npu-dsp"):
        obey(["gcc", "-fsyntax-only", f"-I{way}", "app.c", f"{way}/*process.c"])
        assert ("neutronRunBlocking" in Path(way, "net.c").read_text()) == way.startswith("npu")


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_tidl_s_classes_name_each_frame_in_order(enter):
    enter("tidl", {})
    b = Builder()
    b.mean(b.average_pool(b.input((1, 32, 32, 3), **LEVELS), 16), **LEVELS)
    Path("model.tflite").write_bytes(b.tflite())
    Path("labels.txt").write_text("\n".join(COLOURS))
    Image.new("RGB", (9, 9), "blue").save("photo.jpg")
    assert follow() == "frame 0: blue\nframe 1: blue\nframe 2: blue\n"

    colours = [*COLOURS, "lime", "red"]
    frames = (Image.new("RGB", (320, 240), colour).tobytes() for colour in colours)
    Path("frames.rgb").write_bytes(b"".join(frames))
    assert obey(["./classify", "frames.rgb"]).split()[2::3] == colours


@pytest.mark.sweep
@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_jsegnet_finds_the_cars_and_the_people_that_tis_manual_shows(enter):
    names = ("config_jseg21_tiscapes.txt", "net_jsegnet21v2.bin", "param_jsegnet21v2.bin")
    files = {f"tidl_{name}": f"cases/tidl/tidl_{name}" for name in names}
    enter("tidl", files | {"road.jpg": "cases/tidl/pexels-photo-972355.jpeg"})
    obey(re.search("python segment.py.*", Path("README.md").read_text())[0].split())
    photograph = Image.open("road.jpg").resize((1024, 512), Image.Resampling.BOX)
    tint = np.asarray(Image.open("segmented.png")) - 0.6 * np.asarray(photograph)
    car, person, sky = (tint[y, x] > 50 for x, y in ((100, 420), (920, 440), (500, 40)))
    assert (car.tolist(), person.tolist(), sky.any()) == ([0, 0, 1], [1, 0, 0], False)
