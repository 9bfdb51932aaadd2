"""The C that goes before and after a model. One program holds every case of a kind."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnkiln
from nnkiln.apps.samples import Preprocessing
from nnkiln.apps.samples.images import image_input
from nnkiln.apps.vision.firmware import FrameFormat, processing_files
from nnkiln.backend.kernels.syntax import c_type, literal
from tests.apps.vision.heads import HEADS, HEIGHT, WIDTH, expected, graph, task, tensor
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.oracles import tflite_micro
from tests.support.programs import STRICT, run

CHECKED = ("-std=c99", "-pedantic", *STRICT, "-fsanitize=address,undefined")
CHECKED += ("-fno-sanitize-recover=all",)


def write_model(folder, name, model, chosen, frame=None):
    """A header with as much of a model's as the files beside it use, and those files."""
    lines = ["#pragma once", "#include <stddef.h>", "#include <stdint.h>"]
    lines.append(f"typedef struct {{ void *buffers[5]; }} {name}_context;")
    ports = [("input0", model.inputs[0]), *((f"output{n}", t) for n, t in enumerate(model.outputs))]
    for slot, (label, each) in enumerate(ports):
        port = f"{name}_{label}"
        lines += [
            f"typedef {c_type(each.dtype)} {port}_t;",
            f"#define {port.upper()}_SCALE {literal(each.scale)}",
            f"#define {port.upper()}_ZERO_POINT ({each.zero_point})",
            f"#define {port}(net) (({port}_t *)(net)->buffers[{slot}])",
        ]
    files = {f"{name}.h": "\n".join(lines) + "\n", **processing_files(name, chosen, frame)}
    for file, text in files.items():
        (folder / file).write_text(text)


def array(name, values):
    elements = ",".join(map(literal, values.ravel().tolist()))
    return f"static {c_type(values.dtype)} {name}[] = {{{elements}}};"


def printed(folder, blocks, *flags):
    """Each block is statements that print one line."""
    headers = "".join(f'#include "{path.name}"\n' for path in folder.glob("*process.h"))
    body = "".join(f'{{ {block} puts(""); }}\n' for block in blocks)
    (folder / "main.c").write_text(f"#include <stdio.h>\n{headers}int main(void) {{\n{body}}}\n")
    run([need("gcc"), *CHECKED, *flags, *folder.glob("*.c"), "-o", "main"], folder)
    return [np.array(line.split(), float) for line in run([folder / "main"], folder).splitlines()]


def test_every_layout_decodes_as_the_textbook_does(tmp_path):
    """There are more candidates than one batch holds, and ties at its edge."""
    asked = [(0.3, 0.45, 300), (0.0, 0.7, 300), (0.3, 0.45, 3), (1.5, 0.5, 300)]
    blocks, wanted = [], []
    for name, (tensors, outputs, _) in HEADS.items():
        write_model(tmp_path, name, graph(*tensors), task(*tensors))
        data = " ".join(array(f"o{n}", values) for n, values in enumerate(outputs))
        net = f"{name}_context net = {{{{0, {', '.join(f'o{n}' for n in range(len(outputs)))}}}}};"
        calls = []
        for threshold, iou, most in asked:
            calls.append(
                f"{{ {name}_detection f[{most}];"
                f"size_t n = {name}_detect(&net, {threshold}f, {iou}f, f, {most});"
                'for (size_t i = 0; i < n; ++i) printf("%d %f %f %f %f %f ", (int)f[i].index, '
                "f[i].score, f[i].left, f[i].top, f[i].right, f[i].bottom); }"
            )
            boxes = expected(name, threshold, iou).reshape(-1, 6)[:most]
            wanted.append(np.clip(boxes, 0, [99, 9, WIDTH, HEIGHT, WIDTH, HEIGHT]))
        blocks.append(data + net + ' puts(""); '.join(calls))
    for ours, theirs in zip(printed(tmp_path, blocks), wanted, strict=True):
        np.testing.assert_allclose(ours.reshape(-1, 6), theirs, atol=1e-4)


def as_rgb(kind, frame):
    if kind == "yuyv":
        cv2 = pytest.importorskip("cv2")
        return cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_YUYV)
    if kind == "rgb565":
        words = frame.view("<u2")[..., 0]
        red, green, blue = words >> 11, words >> 5 & 63, words & 31
        return np.uint8(
            np.dstack([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2])
        )
    return np.broadcast_to(frame, (*frame.shape[:2], 3))


INT8 = ("int8", 1 / 255, -128)
FRAMES = [
    ("rgb888", (161, 97), tensor((1, 24, 32, 3), *INT8), {}),
    ("rgb888", (13, 17), tensor((1, 3, 40, 31)), {"mean": "124,116,104", "std": "58,57,56"}),
    ("rgb888", (64, 48), tensor((1, 21, 21, 1), *INT8), {"resize": "crop"}),
    ("rgb565", (50, 70), tensor((1, 32, 32, 3), "uint8", 1 / 255), {"resize": "letterbox"}),
    ("rgb565", (16, 16), tensor((1, 16, 16, 3), "int16", 1e-4), {"std": 255}),
    ("yuyv", (320, 240), tensor((1, 96, 96, 3), *INT8), {"resize": "crop", "std": 200}),
    ("gray", (37, 11), tensor((1, 3, 20, 20)), {"resize": "letterbox", "std": 1}),
    ("gray", (700, 31), tensor((1, 28, 28)), {"resize": "crop", "std": 255}),
    ("gray", (31, 700), tensor((1, 28, 28)), {"std": 1}),
]


def test_a_frame_becomes_the_very_input_that_pillow_makes(tmp_path):
    rng = np.random.default_rng(0)
    blocks, wanted = [], []
    for number, (kind, size, image, options) in enumerate(FRAMES):
        name, depth = f"case{number}", {"rgb888": 3, "gray": 1}.get(kind, 2)
        frame = rng.integers(0, 256, (size[1], size[0], depth), np.uint8)
        frame[: size[1] // 4] = 255
        chosen = task(kind=None, image=image, **options)
        write_model(tmp_path, name, graph(image=image), chosen, FrameFormat.parse(kind, size))
        blocks.append(
            f"{array('frame', frame)} {name}_input0_t input[{image.size}];"
            f"{name}_context net = {{{{input}}}}; {name}_preprocess(&net, frame);"
            f'for (int i = 0; i < {image.size}; ++i) printf("%.9g ", (double)input[i]);'
        )
        picture = Image.fromarray(as_rgb(kind, frame))
        if size[1] > 2 * size[0]:
            # Left to itself, Pillow 13 would filter such a picture down first, and round otherwise.
            picture = picture.resize((chosen.feeding.layout.width, size[1]), Image.BILINEAR)
        wanted.append(image_input(picture, image, Preprocessing.parse(**options))[0])
        np.testing.assert_array_equal(chosen.feeding.feed(picture)[0], wanted[-1], strict=True)
    for ours, theirs in zip(printed(tmp_path, blocks), wanted, strict=True):
        np.testing.assert_array_equal(ours.astype(theirs.dtype), theirs.ravel())


@pytest.fixture
def classifier():
    b = Builder(2)
    b.dense(b.conv(b.input((1, 8, 8, 3), scale=1 / 255, zero_point=-128), 4), 12)
    return b


def test_firmware_names_the_best_classes_of_a_frame_with_no_library(tmp_path, classifier):
    names = ['a "quoted" \\ */ ??/ %s', "h\u00e9ron", *map(str, range(10))]
    (tmp_path / "labels.txt").write_text("\n".join(names), "utf-8")
    build = nnkiln.compile(load_built(classifier), "portable", name="net").with_processing(
        preprocess="rgb888",
        frame_size=(8, 8),
        postprocess="classify",
        labels=tmp_path / "labels.txt",
    )
    build.save(tmp_path)
    frame = np.random.default_rng(1).integers(0, 256, (1, 8, 8, 3), np.uint8)
    (stored,) = tflite_micro(classifier.tflite(), [(frame ^ 128).view(np.int8)])[0]
    (output,) = build.model.outputs
    scores = output.scale * (stored.astype(int) - output.zero_point)
    order = np.argsort(-scores, kind="stable")
    between = (scores[order[2]] + scores[order[3]]) / 2
    start = (
        f"{array('frame', frame)} static net_arena arena; net_context net; net_class best[20];"
        "net_init(&net, &arena); net_preprocess(&net, frame); net_run(&net);"
    )
    show = 'for (size_t i = 0; i < n; ++i) printf("%d %f ", (int)best[i].index, best[i].score);'
    asked = [(-1e9, 5), (-1e9, 20), (between, 5), (-1e9, 0)]
    blocks = [f"{start} size_t n = net_classify(&net, {t:f}f, best, {k}); {show}" for t, k in asked]
    blocks += [
        f'for (const char *c = net_label({index}); *c; ++c) printf("%d ", *c & 255);'
        for index in (0, 1, 12)
    ]
    *lines, first, second, beyond = printed(tmp_path, blocks)
    for line, count in zip(lines, (5, 12, 3, 0), strict=True):
        np.testing.assert_allclose(
            line.reshape(-1, 2), np.c_[order, scores[order]][:count], 0, 1e-5
        )
    assert [np.uint8(each).tobytes().decode() for each in (first, second, beyond)] == [
        *names[:2],
        "",
    ]


def test_the_code_needs_no_heap_library_or_static_ram_and_maps_boxes_to_the_frame(tmp_path):
    tensors, outputs, _ = HEADS["planar_int8"]
    write_model(tmp_path, "net", graph(*tensors), task(*tensors), FrameFormat("yuyv", 512, 192))
    flags = ["-Os", "-mcpu=cortex-m4", "-mfloat-abi=hard", *STRICT, "-nostdlib", "-r"]
    run([need(ARM_GCC), *flags, *tmp_path.glob("*.c"), "-o", "all.o"], tmp_path)
    symbols = subprocess.check_output([need("arm-none-eabi-nm"), tmp_path / "all.o"], text=True)
    assert {line.split()[-2].upper() for line in symbols.splitlines()} == {"T", "R"}

    (line,) = printed(
        tmp_path,
        [
            f"{array('o', outputs[0])} net_detection f[9]; net_detect_from(o, 0.3f, 0.45f, f, 9);"
            'for (int i = 0; i < 9; ++i) printf("%f %f %f %f ", '
            "f[i].left, f[i].top, f[i].right, f[i].bottom);"
        ],
    )
    # The frame is a quarter of its size in the input, under a margin of 24 rows.
    boxes = (expected("planar_int8", 0.3, 0.45)[:9, 2:] - [0, 24, 0, 24]) * 4
    np.testing.assert_allclose(line.reshape(-1, 4), np.clip(boxes, 0, [512, 192] * 2), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preprocess": "rgb565"}, "needs the frame's size"),
        ({"preprocess": "nv12", "frame_size": "4x4"}, "no pixel format 'nv12'"),
        ({"preprocess": "yuyv", "frame_size": "5x4"}, "pairs"),
        ({"preprocess": "gray", "frame_size": "99999x4"}, "each up to 8192"),
        ({"postprocess": "detect"}, "fit no decoder"),
        ({"postprocess": "segment"}, "no task 'segment'"),
        ({"std": 255}, "--std has no effect without --preprocess"),
        ({"postprocess": "classify", "labels": Path("absent.txt")}, "cannot read absent.txt"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(classifier, options, cause):
    with pytest.raises(nnkiln.InputError, match=cause):
        nnkiln.compile(load_built(classifier), "portable").with_processing(**options)
