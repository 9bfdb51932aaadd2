"""Models on an Ethos-U: the share that is offloaded, and what we add to Vela's own figures."""

from collections.abc import Iterator

import nnkiln
from benchmarks.tables import models_folder, print_table
from tests.support.npus import vela

PAIRS = (
    ("cortex-m55", "ethos-u55-128"),
    ("cortex-m33", "ethos-u65-256"),
    ("cortex-m85", "ethos-u85-256"),
)
MODELS = (
    "ad01_int8",
    "kws_dscnn_int8",
    "resnet8_cifar10_int8",
    "streaming_wakeword_int8",
    "vww96_int8",
    "cifarnet_quant_int8",
)
DETECTOR = "yolo11n_256_person_int8"


def measure(name: str, target: str, npu: str) -> dict[str, int]:
    (path,) = models_folder().glob(f"*/{name}.tflite")
    build = nnkiln.compile(nnkiln.load(path), target, npu=npu)
    report = build.report(build.profile())
    jobs = sum(job.constant_bytes for job, _ in build.program.partition.jobs)
    return {
        "Offloaded, %": 100 * report["npu"]["macs"] // report["macs"],
        "Vela's RAM": vela(path.read_bytes(), npu)[1],
        "RAM": report["ram_bytes"],
        "Commands and weights": jobs,
        "Other flash": report["flash_bytes"] - jobs,
        "CPU instructions": report["instructions"],
        "Est. NPU cycles": report["npu"]["estimated_cycles"],
    }


def rows(target: str, npu: str) -> Iterator[dict[str, object]]:
    for name in (*MODELS, DETECTOR):
        yield {f"{target}, {npu}": name} | measure(name, target, npu)


if __name__ == "__main__":
    for pair in PAIRS:
        table = list(rows(*pair))
        print_table(list(table[0]), (row.values() for row in table))
