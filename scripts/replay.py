#!/usr/bin/env python3
"""Show how the generated C differs between two commits.

    scripts/replay.py                  # HEAD against the working tree
    scripts/replay.py v1 v2 -k cortex-m4 --stat

It compiles a fixed set of the corpus's models, for several targets and options, through the
public API. The exit status is 1 if any file differs.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
KWS = "mlperf/kws_dscnn_int8.tflite"
RESNET = "mlperf/resnet8_cifar10_int8.tflite"
TARGETS = (
    *("portable", "cortex-m0", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55"),
    *("rv32-vector", "armv7-neon"),
    *("rv32imc", "aarch64", "x86-64-avx2", "c28x", "c66x", "hexagon-v65", "hifi4"),
)
CASES = (
    *((model, target, {}) for model in (KWS, RESNET) for target in TARGETS),
    *(
        (model, target, {})
        for model in (
            "mlperf/ad01_int8.tflite",
            "mlperf/vww96_int8.tflite",
            "mlperf/resnet8_cifar10_f32.tflite",
            "derived/resnet8_cifar10_int16x8.tflite",
            "derived/resnet8_cifar10_qdq_s8.onnx",
            "tflm/mnist_lstm_int8.tflite",
            "ti/tinpu_cnn_w4a8.onnx",
        )
        for target in ("cortex-m4", "cortex-m55")
    ),
    (KWS, "cortex-m4", {"optimize": "ram"}),
    (KWS, "cortex-m4", {"optimize": "flash"}),
    (KWS, "cortex-m4", {"iso_c": True}),
    (KWS, "cortex-m4", {"groups": 2}),
    (KWS, "cortex-m4", {"user_inputs": True, "user_outputs": True, "weights_file": True}),
    (KWS, "cortex-m55", {"compat": "ll_aton"}),
    (KWS, "cortex-m55", {"npu": "ethos-u55-128"}),
    (KWS, None, {"board": "nucleo-h743zi"}),
    ("mlperf/streaming_wakeword_int8.tflite", "cortex-m4", {"stream": 1}),
)


def label(model, target, options):
    return "-".join([Path(model).stem, target or "", *(f"{k}={v}" for k, v in options.items())])


def generate(folder, words):
    """Write each chosen case's files, with the nnkiln that this process imports."""
    sys.path.append(str(CHECKOUT))
    import nnkiln
    from benchmarks.tables import models_folder

    for model, target, options in CASES:
        name = label(model, target, options)
        if all(word in name for word in words):
            build = nnkiln.compile(nnkiln.load(models_folder() / model), target, **options)
            for file, text in build.files.items():
                path = folder / name / file
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")


def source_of(commit, folder):
    if commit is None:
        return CHECKOUT / "src"
    packed = subprocess.check_output(["git", "archive", commit, "src"], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")
    return folder / "src"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old", nargs="?", default="HEAD")
    parser.add_argument("new", nargs="?", help="The default is the working tree.")
    parser.add_argument("-k", action="append", default=[], help="Only cases named with this.")
    parser.add_argument("--stat", action="store_true", help="Count the lines that differ.")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.into:
        return generate(asked.into, asked.k)
    if not any(all(word in label(*case) for word in asked.k) for case in CASES):
        parser.error("no case has such a name")
    with tempfile.TemporaryDirectory() as work:
        children = [
            subprocess.Popen(
                [sys.executable, __file__, "--into", side, *(f"-k{word}" for word in asked.k)],
                cwd=work,
                env=os.environ | {"PYTHONPATH": str(source_of(commit, Path(work, f"{side}-tree")))},
            )
            for side, commit in (("old", asked.old), ("new", asked.new))
        ]
        statuses = [child.wait() for child in children]
        if any(statuses):
            return 2
        form = ["--stat=160"] if asked.stat else []
        status = subprocess.call(["git", "diff", "--no-index", *form, "old", "new"], cwd=work)
        if not status:
            print(f"The C of {len(list(Path(work, 'new').iterdir()))} cases is the same.")
        return status


if __name__ == "__main__":
    sys.exit(main())
