import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageGrab

from nnkiln.apps.vision.window import Window
from nnkiln.cli import main
from tests.apps.vision.toys import COLOURS, LEVELS, colour_classifier, colour_detector, squares
from tests.execute.devices.qemu_board import build_firmware, running
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro

CLASSIFY, DETECT = ("classify", "colours.tflite"), ("detect", "cells.tflite", "--threshold", "0.6")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("colours.tflite").write_bytes(colour_classifier())
    Path("cells.tflite").write_bytes(colour_detector())
    Path("labels.txt").write_bytes(b"\xef\xbb\xbfred\r\n[b]gr\xc3\xbcn\x1b\r\nblue\r\n\r\n")
    Path("in").mkdir()
    for colour in COLOURS:
        Image.new("RGB", (50, 40), colour).save(f"in/{colour}.PNG")


@pytest.fixture
def cv2():
    return pytest.importorskip("cv2")


def film(cv2, path, count, size=(64, 48)):
    """Red, green and blue frames in turn."""
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 200, size)
    for index in range(count):
        writer.write(np.asarray(Image.new("RGB", size, COLOURS[index % 3]))[..., ::-1].copy())
    writer.release()


def best(printed):
    return [frame["classes"][0]["class"] for frame in json.loads(printed.out)["frames"]]


def test_a_folder_is_classified_and_scored_and_the_preprocessing_is_told(nnkiln):
    Path("truth.csv").write_text("file,label\nred.PNG,0\nlime.PNG,1\nblue.PNG,1\n")
    options = ("in", "--labels", "labels.txt", "--truth", "truth.csv", "--top", "1")
    report = json.loads(nnkiln(*CLASSIFY, *options, "--json").out)
    assert [frame["classes"] for frame in report["frames"]] == [
        [{"class": index, "label": label, "score": pytest.approx(1)}]
        for index, label in ((2, "blue"), (1, "[b]gr\u00fcn\x1b"), (0, "red"))
    ]
    assert (report["truth"]["correct"], report["truth"]["samples"]) == (2, 3)
    table = nnkiln(*CLASSIFY, *options, "--std", "510")
    assert "32x32 (stretch), RGB, with pixels (x - 0) / 510" in table.err
    assert table.out.splitlines()[2].split()[1:] == ["0.498", "1", "[b]gr\u00fcn\\x1b"]
    assert "66.7% (2 of 3)" in table.out


def test_only_the_centre_is_used_on_request(nnkiln):
    image = Image.new("RGB", (100, 100), "blue")
    image.paste("red", (25, 25, 75, 75))
    image.save("a.png")
    assert best(nnkiln(*CLASSIFY, "a.png", "--json")) == [2]
    assert best(nnkiln(*CLASSIFY, "a.png", "--json", "--centre", "0.5")) == [0]


def test_unreadable_sources_are_named_and_the_rest_go_on(nnkiln, cv2):
    Path("in/cut.png").write_bytes(Path("in/red.PNG").read_bytes()[:60])
    Path("in/text.mp4").write_text("no video")
    Path("in/huge.pgm").write_bytes(b"P5 60000 60000 255 ")
    printed = nnkiln(*CLASSIFY, "absent.jpg", "in", "--json", status=2)
    assert best(printed) == [2, 1, 0]
    causes = [
        "absent.jpg",
        "cut.png is truncated",
        "huge.pgm is too large",
        "not a video",
        "4 of 7",
    ]
    assert [cause in printed.err for cause in causes] == [True] * 5


def test_boxes_are_in_the_source_s_pixels_however_it_is_resized(nnkiln):
    squares(("red", 0, 1), ("blue", 3, 2), size=(320, 160)).save("wide.png")
    squares(("red", 0, 1), ("blue", 3, 2), size=(160, 300)).save("tall.png")
    squares(("red", 0, 1), ("blue", 3, 2)).resize((320, 80)).save("flat.png")
    for name, options, boxes in [
        ("wide.png", (), {0: [0, 0, 80, 80], 2: [240, 80, 320, 160]}),
        ("tall.png", ("--resize", "crop"), {0: [0, 110, 40, 150], 2: [120, 150, 160, 190]}),
        ("flat.png", ("--resize", "stretch"), {0: [0, 20, 80, 40], 2: [240, 40, 320, 60]}),
    ]:
        (frame,) = json.loads(nnkiln(*DETECT, name, *options, "--json").out)["frames"]
        found = {each["class"]: each["box"] for each in frame["detections"]}
        assert len(frame["detections"]) == 2
        assert found == {index: pytest.approx(box, abs=1) for index, box in boxes.items()}


def test_one_box_is_counted_in_the_singular(nnkiln):
    squares(("red", 0, 1)).save("a.png")
    assert nnkiln(*DETECT, "a.png").out.endswith("1 frame, 1 detection\n")


def test_precision_and_recall_are_the_same_from_each_form_of_truth(nnkiln):
    squares(("red", 0, 1), ("blue", 3, 2), ("lime", 2, 0)).save("a.png")
    # One is found, one has another class, one is too far off, and one's class is not the model's.
    rows = [[0, 0.125, 0.375, 0.25, 0.25], [0, 0.875, 0.625, 0.25, 0.25]]
    rows += [[1, 0.75, 0.125, 0.25, 0.25], [2, 0.5, 0.5, 1, 1], [7, 0.5, 0.5, 1, 1]]
    Path("own.json").write_text(json.dumps({"a.png": {"boxes": rows}}))
    Path("yolo").mkdir()
    Path("yolo/a.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    notes = [
        {"image_id": 9, "category_id": c + 10, "bbox": [x - w / 2, y - h / 2, w, h]}
        for c, x, y, w, h in (np.array(rows) * [1, 160, 160, 160, 160]).tolist()
    ]
    coco = {
        "images": [{"id": 9, "file_name": "a.png", "width": 160, "height": 160}],
        "categories": [{"id": c + 10, "name": f"kind {c}"} for c in range(8)],
        "annotations": notes,
    }
    Path("coco.json").write_text(json.dumps(coco))
    for truth in ("own.json", "yolo", "coco.json"):
        score = json.loads(nnkiln(*DETECT, "a.png", "--truth", truth, "--json").out)["truth"]
        assert [score[key] for key in ("correct", "precision", "recall")] == [1, 1 / 3, 1 / 4]
    table = nnkiln(*DETECT, "a.png", "--truth", "yolo").out
    assert table.splitlines()[-1].split() == ["3", "4", "1", "33.3%", "25.0%", "all"]
    Path("yolo/a.txt").write_text("0 20 60 40 40\n")
    assert "from 0 to 1" in nnkiln(*DETECT, "a.png", "--truth", "yolo", status=2).err


def test_copies_are_annotated_and_never_replace_a_source(nnkiln):
    squares(("red", 1, 2)).save("red.PNG")
    nnkiln(*DETECT, "red.PNG", "in", "-o", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        *("blue.PNG", "lime.PNG", "red-2.PNG", "red.PNG")
    ]
    changed = np.asarray(Image.open("out/red.PNG")) != np.asarray(Image.open("red.PNG"))
    assert changed[100, 40].any() and changed[118, 60].any() and not changed[100, 60].any()

    before = Path("in/red.PNG").read_bytes()
    os.link("in/red.PNG", "linked.png")
    for source, destination in (
        ("in", "in"),
        ("in/red.PNG", "out/../in"),
        ("in/red.PNG", "linked.png"),
    ):
        assert "would replace" in nnkiln(*DETECT, source, "-o", destination, status=2).err
    assert Path("in/red.PNG").read_bytes() == before
    assert "Give -o a folder" in nnkiln(*DETECT, "in", "-o", "one.png", status=2).err


def test_a_video_is_answered_in_order_and_copied(nnkiln, cv2):
    film(cv2, "f\u00efl m %d.AVI", 20)
    printed = nnkiln(*CLASSIFY, "f\u00efl m %d.AVI", "--json", "-o", "copy.mp4")
    assert best(printed) == [index % 3 for index in range(20)]
    assert best(nnkiln(*CLASSIFY, "copy.mp4", "--json")) == best(printed)

    film(cv2, "cut.avi", 60)
    Path("cut.avi").write_bytes(Path("cut.avi").read_bytes()[:12000])
    assert "of 60 frames" in nnkiln(*CLASSIFY, "cut.avi", status=2).err


@pytest.mark.sweep
def test_memory_does_not_grow_with_a_video_s_length(cv2, monkeypatch):
    peaks = []
    with Path("report.json").open("w") as report:
        monkeypatch.setattr(sys, "stdout", report)
        for count in (10, 30, 300):
            film(cv2, "film.avi", count, (320, 240))
            tracemalloc.start()
            with pytest.raises(SystemExit, match="0"):
                main([*CLASSIFY, "film.avi", "--json"])
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    # How many frames are under way at once depends on the threads' timing, up to this many.
    assert peaks[2] - peaks[1] < (2 * os.cpu_count() + 4) * 320 * 240 * 3


@pytest.fixture
def camera(cv2, monkeypatch):
    """Camera 1 shows a file, and there is no other."""
    film(cv2, "view.avi", 50)
    real = cv2.VideoCapture
    names = {0: "absent.avi", 1: "view.avi"}
    monkeypatch.setattr(cv2, "VideoCapture", lambda name, *api: real(names.get(name, name), *api))


def test_a_camera_runs_for_so_many_frames_or_until_it_fails(nnkiln, camera):
    assert best(nnkiln(*CLASSIFY, "camera:1", "--frames", "4", "--json")) == [0, 1, 2, 0]
    assert "cannot open camera 0" in nnkiln(*CLASSIFY, "camera", status=2).err
    assert "camera 1 stopped" in nnkiln(*CLASSIFY, "1", status=2).err


def test_ctrl_c_leaves_the_json_and_the_recording_whole(nnkiln, camera, monkeypatch):
    def annotate(picture, *_):
        signal.raise_signal(signal.SIGINT)
        return picture

    with monkeypatch.context() as patch:
        patch.setattr("nnkiln.cli.watching.annotate", annotate)
        assert best(nnkiln(*CLASSIFY, "camera:1", "--json", "-o", "out")) == [0]
    assert best(nnkiln(*CLASSIFY, "out/camera1.mp4", "--json")) == [0]


@pytest.fixture
def display(monkeypatch):
    pytest.importorskip("tkinter")
    command = [need("Xvfb"), "-displayfd", "1", "-screen", "0", "320x240x24", "-nolisten", "tcp"]
    # Tk keeps its connection until the process ends, so the window is in a child process.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield
        server.terminate()


def watched(arguments):
    """Run a command, noting the screen's colour at each frame, and press Q at the third."""
    show, seen = Window.show, []

    def spy(window, *given):
        show(window, *given)
        window._root.update()
        seen.append(int(np.argmax(ImageGrab.grab(xdisplay="").getpixel((50, 40)))))
        print("screen", seen, file=sys.stderr)
        if len(seen) == 3:
            window._root.focus_force()
            window._root.update()
            window._root.event_generate("<KeyPress-q>")

    Window.show = spy
    main(arguments)


def test_the_window_shows_each_frame_until_q(cv2, display):
    film(cv2, "film.avi", 30)
    code = "import sys; from tests.cli.test_vision import watched; watched(sys.argv[1:])"
    paths = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, "-c", code, *CLASSIFY, "film.avi", "--show", "--top", "1"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "screen [0, 1, 2]")
    assert "3 frames" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
def test_a_missing_display_is_a_clear_error(nnkiln, monkeypatch):
    pytest.importorskip("tkinter")
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "cannot open a window" in nnkiln(*CLASSIFY, "in", "--show", status=2).err


def test_an_emulated_core_classifies_arrays_as_tflite_micro_does(nnkiln):
    b = Builder(1)
    b.dense(b.input((1, 20), **LEVELS), 6)
    Path("dense.tflite").write_bytes(b.tflite())
    features = np.random.default_rng(0).integers(-128, 128, (9, 1, 20), np.int8)
    np.save("x.npy", features)
    wanted = [int(tflite_micro(b.tflite(), [each])[0].argmax()) for each in features]
    assert best(nnkiln("classify", "dense.tflite", "x.npy", "-t", "cortex-m4", "--json")) == wanted
    assert "does not take an image" in nnkiln("classify", "dense.tflite", "in", status=2).err


def test_inspect_explains_a_detector_and_compile_adds_its_code(nnkiln):
    assert "output0[84 + c * 21 + i]: score of class c" in nnkiln("inspect", "cells.tflite").out
    options = ("--postprocess", "detect", "--preprocess", "rgb565", "--frame-size", "64x48")
    assert "32x32 (letterbox)" in nnkiln("compile", "cells.tflite", *options).out
    assert len(list(Path("out").glob("cells_p*process.[ch]"))) == 4
    nnkiln("compile", "cells.tflite")
    assert not list(Path("out").glob("*process*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("detect", "colours.tflite", "in"), "fit no decoder"),
        (("classify", "cells.tflite", "in"), "not a classifier"),
        ((*DETECT, "in", "--iou", "50"), "from 0 to 1"),
        ((*CLASSIFY, "in", "--labels", "two.txt"), "2 labels, and the model has 3 classes"),
        ((*CLASSIFY, "in", "--truth", "two.txt"), "2 labels for 3 samples"),
        ((*CLASSIFY, "empty"), "holds no images"),
    ],
)
def test_mistakes_are_named(nnkiln, arguments, cause):
    Path("two.txt").write_text("1\n2\n")
    Path("empty").mkdir()
    assert cause in nnkiln(*arguments, status=2).err


@pytest.mark.sweep
def test_an_ssd_finds_the_people_that_litert_does_and_names_them_itself(nnkiln):
    """The corpus's manifest has LiteRT's figures: 63 correct of 117 found, and 133 true."""
    model = corpus_path("models/vision/ssd_mobilenet_v1_coco_uint8_postprocess.tflite")
    images, truth = corpus_path("samples/coco/images"), corpus_path("samples/coco/truth.json")
    printed = nnkiln("detect", str(model), str(images), "--truth", str(truth), "--json")
    people = json.loads(printed.out)["truth"]["classes"][0]
    assert [people[key] for key in ("label", "correct", "found", "true")] == [
        "person",
        63,
        117,
        133,
    ]


def test_every_kind_of_image_is_read_upright(nnkiln):
    upright = squares(("red", 0, 1), size=(160, 160))
    turned = Image.Exif()
    turned[0x0112] = 6
    upright.rotate(90).save("in/a.JPEG", exif=turned)
    upright.convert("CMYK").save("in/b.tif")
    upright.convert("P").save("in/c.GIF")
    upright.convert("RGBA").save("in/d.webp", lossless=True)
    upright.getchannel("R").save("in/e.bmp")
    Image.fromarray(np.asarray(upright.getchannel("R")) * np.uint16(257)).save("in/f.png")
    for colour in COLOURS:
        Path(f"in/{colour}.PNG").unlink()
    frames = json.loads(nnkiln(*DETECT, "in", "--json", "-o", "out").out)["frames"]
    boxes = [[each["box"] for each in frame["detections"]] for frame in frames]
    np.testing.assert_allclose(boxes, [[[0, 40, 40, 80]]] * 6, atol=1)
    assert len(list(Path("out").iterdir())) == 6


@pytest.mark.sweep
def test_a_board_classifies_through_its_serial_port(nnkiln):
    need(ARM_GCC)
    options = ("--target", "cortex-m4", "--name", "m")
    nnkiln("compile", "colours.tflite", *options, "--agent")
    with running(build_firmware(Path("out").absolute())) as port:
        assert best(nnkiln(*CLASSIFY, "in", *options, "--port", port, "--json")) == [2, 1, 0]


@pytest.mark.sweep
def test_a_model_with_state_starts_afresh_for_each_image(nnkiln):
    model = corpus_path("models/tflm/mnist_lstm_int8.tflite")
    pixels = np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)
    Image.fromarray(pixels).save("a.png")
    (stored,) = tflite_micro(model.read_bytes(), [(pixels[None] ^ 128).view(np.int8)])[0]
    printed = nnkiln("classify", str(model), "a.png", "a.png", "--top", "10", "--json")
    scores = [
        {each["class"]: each["score"] * 256 - 128 for each in frame["classes"]}
        for frame in json.loads(printed.out)["frames"]
    ]
    assert scores == [dict(enumerate(stored.tolist()))] * 2
