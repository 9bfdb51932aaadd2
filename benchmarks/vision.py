"""Accuracies beside the corpus's own, the cost of decoding in C, and the rate on video.

Arguments choose among `detectors`, `classifiers`, `decoding` and `video`.
"""

import contextlib
import ctypes
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

import nnkiln
from benchmarks.tables import models_folder, print_table
from nnkiln.apps.samples.images import load_image
from nnkiln.apps.vision.task import prepare_task
from nnkiln.cli import main
from nnkiln.runtime import process_frames

MODELS = models_folder()
SAMPLES = MODELS.parent / "samples"
PHOTOS = SAMPLES / "coco/images"
MANIFEST = json.loads((MODELS.parent / "manifest.json").read_bytes())
ACCURACIES = {
    each["path"].removeprefix("models/"): each["accuracy"]
    for each in MANIFEST["models"]
    if "accuracy" in each
}
YOLO11 = ("agpl/yolo11n_256_person_int8.tflite", "agpl/yolo11n_256_coco80_int8.tflite")

# The manifest gives each model's preprocessing in prose. These are the same, as options.
SIGNED = "--mean 127.5 --std 127.5"
OPTIONS = {
    "RGB 0..255": "--std 1",
    "x/255": "--std 255",
    "stretch to 96, x/255": "--std 255",
    "int8 = pixel-128": "",
    "(x-83)*0.5847029": f"--mean 83 --std {1 / 0.5847029}",
    "int8 features as stored": "",
    "as stored": "",
    "centre 224 crop, bilinear to 128, int8": "--centre 0.875 --truth-offset 1",
    "centre 224 crop, bilinear to 128, raw": "--centre 0.875 --truth-offset 1",
    "centre 224 crop, bilinear to 128, x/127.5-1": f"--centre 0.875 {SIGNED}",
    "centre 224 crop, x/127.5-1": f"--centre 0.875 {SIGNED} --truth-offset 1",
    "centre 224 crop, torchvision": "--centre 0.875 --mean 123.675,116.28,103.53 "
    "--std 58.395,57.12,57.375",
}


def command(*arguments: object) -> dict[str, Any]:
    with tempfile.TemporaryFile("w+") as printed:
        with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
            main([*map(str, arguments), "--json"])
        printed.seek(0)
        return json.load(printed)


def detectors(_: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for model, theirs in ACCURACIES.items():
            if "precision" in theirs:
                options = ["--threshold", 0.4, "--resize", "stretch"]
                options += ["--std", 255] * ("x/255" in theirs["preprocess"])
                options += ["--truth", SAMPLES / "coco/truth.json"]
                people = command("detect", MODELS / model, PHOTOS, *options)["truth"]["classes"][0]
                ours = [f"{people['correct']}/{people[key]}" for key in ("found", "true")]
                yield [Path(model).name, ours[0], theirs["precision"], ours[1], theirs["recall"]]

    print_table(["People", "Precision", "Corpus", "Recall", "Corpus"], rows())


def data_set(name: str, folder: Path) -> tuple[Path, Path] | None:
    """The sources and the truth. Pictures that the corpus keeps as arrays become image files."""
    if name.startswith("imagenet"):
        return SAMPLES / "imagenet/images", SAMPLES / "imagenet/truth.json"
    if name.startswith("coco"):
        entries = json.loads((SAMPLES / "coco/truth.json").read_bytes())
        people = {file: entry["person"] for file, entry in entries.items()}
        (folder / "people").mkdir(exist_ok=True)
        for file, entry in entries.items():
            if entry["person"] == entry["any_person"]:
                (folder / "people" / file).write_bytes((PHOTOS / file).read_bytes())
        (folder / "people.json").write_text(json.dumps(people))
        return folder / "people", folder / "people.json"
    for archive in SAMPLES.glob(f"*/{name}.npz"):
        if not name.startswith(("cifar", "mnist")):
            return archive, archive
        if not (folder / name).exists():
            (folder / name).mkdir()
            for index, pixels in enumerate(np.load(archive)["x"]):
                Image.fromarray(pixels.squeeze()).save(folder / name / f"{index:04}.png")
        return folder / name, archive
    return None


def classifiers(folder: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for model, theirs in ACCURACIES.items():
            for name, figure in theirs.items():
                if not isinstance(figure, float) or name.endswith("top5"):
                    continue
                sources, truth = data_set(name, folder) or sys.exit(f"no data for {name}")
                options = next(o for k, o in OPTIONS.items() if theirs["preprocess"].startswith(k))
                ours = command(
                    "classify", MODELS / model, sources, "--truth", truth, *options.split()
                )["truth"]
                pair = [f"{100 * ours['accuracy']:.1f}", f"{100 * figure:.1f}"]
                if name.startswith("imagenet"):
                    pair[0] += f", {100 * ours['accuracy_in_top']:.0f}"
                    pair[1] += f", {100 * theirs['imagenet top5']:.0f}"
                yield [Path(model).name, name.split()[0], ours["samples"], *pair]

    print_table(["Classifier", "Data", "Samples", "Top 1, top 5, %", "Corpus"], rows())


def timed(work: Callable[[], int]) -> tuple[float, float]:
    """Give the items a second, and the milliseconds of processor time for each."""
    wall, processor = time.perf_counter(), time.process_time()
    count = work()
    return count / (time.perf_counter() - wall), 1000 * (time.process_time() - processor) / count


def decoding_row(model: str, folder: Path) -> list[object]:
    build = nnkiln.compile(nnkiln.load(MODELS / model))
    build.with_processing(postprocess="detect").save(folder)
    feeding = prepare_task(build.model.path, build.model.graph, "detect").feeding
    inputs = [feeding.feed(load_image(path))[0] for path in sorted(PHOTOS.iterdir())]
    results = process_frames(build, inputs, cores=1)
    outputs = [next(results)]
    _, inference = timed(lambda: outputs.extend(results) or len(inputs) - 1)

    library, source = folder / f"{build.name}.so", folder / f"{build.name}_postprocess.c"
    unused = f"-Wl,--defsym={build.name}_output0=0"
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, unused, "-o", library], check=True)
    decode = ctypes.CDLL(str(library))[f"{build.name}_detect_from"]
    decode.argtypes = (ctypes.c_void_p, *[ctypes.c_float] * 2, ctypes.c_void_p, ctypes.c_size_t)
    found = ctypes.create_string_buffer(100 * 24)
    tables = [table.ctypes.data for (table,) in outputs] * 50
    _, cost = timed(lambda: len([decode(table, 0.4, 0.5, found, 100) for table in tables]))
    return [Path(model).name, f"{inference:.1f}", f"{cost:.3f}", f"{100 * cost / inference:.2f}"]


def decoding(folder: Path) -> None:
    heads = ["On the host", "Inference, ms", "Decoding in C, ms", "%"]
    print_table(heads, (decoding_row(model, folder) for model in YOLO11))


def video_row(task: str, model: str, count: int, folder: Path) -> list[object]:
    film = str(folder / "film.mp4")
    photos = [cv2.resize(cv2.imread(str(path)), (640, 480)) for path in sorted(PHOTOS.iterdir())]
    writer = cv2.VideoWriter(film, cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
    for index in range(count):
        writer.write(np.roll(photos[index // 30], 4 * index, 1))
    writer.release()
    capture = cv2.VideoCapture(film)
    decoded = timed(lambda: sum(capture.read()[0] for _ in range(count)))

    build = nnkiln.compile(nnkiln.load(MODELS / model))
    (tensor,) = build.model.inputs
    results = process_frames(build, [np.zeros(tensor.shape, tensor.dtype)] * (count + 1))
    next(results)
    inferred = timed(lambda: sum(1 for _ in results))
    rate = command(task, MODELS / model, film)["frames_per_second"]
    cells = (f"{each:.0f} ({cost:.1f} ms)" for each, cost in (decoded, inferred))
    share = rate / min(decoded[0], inferred[0])
    return [Path(model).name, *cells, f"{rate:.0f}", f"{100 * share:.0f}"]


def video(folder: Path) -> None:
    cases = [
        ("detect", YOLO11[0], 150),
        ("detect", "vision/ssd_mobilenet_v1_coco_uint8_postprocess.tflite", 150),
        ("classify", "tflm/mobilenet_v2_quantized_1x3x224x224.tflite", 300),
        ("classify", "mlperf/vww96_int8.tflite", 900),
    ]
    heads = ["640x480, frames a second", "Decoding", "Inference", "Command", "% of the slower"]
    print_table(heads, (video_row(*case, folder) for case in cases))


if __name__ == "__main__":
    for part in (detectors, classifiers, decoding, video):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
