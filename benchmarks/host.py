"""One thread of this machine: the generated C built by GCC, beside LiteRT's XNNPACK.

The two take turns, and each figure is the least thread CPU time of many batches, so that other
work on the machine matters little. XNNPACK's time is less that of an empty call into LiteRT.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnkiln
from benchmarks.mlperf import BASELINE, MOBILENET_V2
from benchmarks.tables import models_folder, print_table
from nnkiln.formats.tflite.draft import Draft
from nnkiln.ir import Tensor
from nnkiln.ir.ops import Interpreter as Meaning

TURNS = 200
BATCH_SECONDS = 0.002

DRIVER = """\
#include <string.h>
#include "net.h"

static net_arena arena;
static net_context net;

/* A run may overwrite its input, so each starts by copying that in. */
int repeat(const void *sample, long runs)
{
    int status = net_init(&net, &arena);
    while (runs-- > 0) {
        memcpy(net_input0(&net), sample, NET_INPUT0_BYTES);
        status |= net_run(&net);
    }
    return status;
}

const void *result(void)
{
    return net_output0(&net);
}
"""

Runner = Callable[[int], None]


def generated(build: nnkiln.Build, sample: np.ndarray, folder: Path) -> Runner:
    """What is timed must first give the right answer."""
    build.save(folder)
    (folder / "driver.c").write_text(DRIVER, "utf-8")
    shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", folder / "net.so"]
    subprocess.run(["gcc", "-O2", "-march=native", *shared, *folder.glob("*.c")], check=True)
    library = ctypes.CDLL(str(folder / "net.so"))
    library.result.restype = ctypes.c_void_p

    def run(runs: int) -> None:
        if library.repeat(ctypes.c_void_p(sample.ctypes.data), ctypes.c_long(runs)):
            sys.exit("The generated code failed.")

    run(1)
    (expected,) = Meaning(build.model.graph).run([sample])
    actual = np.frombuffer(ctypes.string_at(library.result(), expected.nbytes), expected.dtype)
    tolerance = 1e-4 * max(1, np.abs(expected).max()) * (expected.dtype.kind == "f")
    np.testing.assert_allclose(actual, expected.ravel(), 0, tolerance)
    return run


def litert(model: bytes, sample: np.ndarray) -> Runner:
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)

    def run(runs: int) -> None:
        for _ in range(runs):
            interpreter.invoke()

    return run


def empty_call() -> Runner:
    draft, value = Draft(), Tensor("value", (1,), np.dtype(np.float32))
    return litert(draft.finish([value], [value]), np.zeros(1, np.float32))


def microseconds(*runners: Runner) -> list[float]:
    def once(run: Runner, runs: int) -> float:
        start = time.thread_time()
        run(runs)
        return (time.thread_time() - start) / runs

    batches = [1 + int(BATCH_SECONDS / min(once(run, 3), once(run, 3))) for run in runners]
    turns = [list(map(once, runners, batches)) for _ in range(TURNS)]
    return list(1e6 * np.min(turns, 0))


def measure(name: str) -> tuple[float, float, int, int]:
    (path,) = models_folder().glob(f"*/{name}.tflite")
    model = nnkiln.load(path)
    (source,) = model.inputs
    sample = np.random.default_rng(0).integers(0, 256, source.shape).astype(source.dtype)
    build, small = (nnkiln.compile(model, name="net", optimize=goal) for goal in ("speed", "ram"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        runners = generated(build, sample, Path(folder)), litert(path.read_bytes(), sample)
        ours, theirs, call = microseconds(*runners, empty_call())
    return ours, theirs - call, build.report()["ram_bytes"], small.report()["ram_bytes"]


if __name__ == "__main__":
    figures = {name: measure(name) for name in sys.argv[1:] or [*BASELINE, MOBILENET_V2]}
    print_table(
        ["Microseconds", "XNNPACK", "nnkiln", "Times as fast", "RAM bytes", "`--optimize ram`"],
        (
            [name, f"{theirs:,.1f}", f"{ours:,.1f}", f"{theirs / ours:.2f}", *ram]
            for name, (ours, theirs, *ram) in figures.items()
        ),
    )
    mean = statistics.geometric_mean(theirs / ours for ours, theirs, *_ in figures.values())
    print(f"By geometric mean, {mean:.2f} times as fast.")
