"""Read a job from a file that NXP's converter wrote."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nnkiln.formats.limits import MAX_FILE_BYTES, check_limit
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.offloaded import add_job, operands, stored_bytes
from nnkiln.formats.tflite.scope import Scope
from nnkiln.npus.neutron.job import Neutron
from nnkiln.targets.npus import all_npus

_MICROCODE_MARK = b"nMCd"
_STAMP = re.compile(
    r"neutron[-_](?:converter|compiler)\s+(?:Version: *)?(?P<version>[\w.+-]{1,40})"
    r"(?:\s+(?:Target: *|for )(?P<target>[\w .+-]{1,60}))?",
    re.ASCII,
)
"""One sentence before version 3.0 of NXP's converter, and a line for each fact since."""


def read_job(scope: Scope, layer: Layer) -> None:
    """Each version of the converter lists other buffers after the data, so they go by name."""

    def position(indices: Sequence[int], role: str) -> int | None:
        names = (scope.stored.tensors[index].name for index in indices)
        return next((n for n, name in enumerate(names) if f"Neutron{role}" in name), None)

    def blob(role: str) -> bytes | None:
        found = position(layer.stored.inputs, role)
        return None if found is None else stored_bytes(scope, layer.input_index(found))

    microcode, weights = blob("Microcode"), blob("Weights")
    results = position(layer.stored.outputs, "Scratch")
    if microcode is None or weights is None or results is None:
        raise ValueError("it lacks NeutronMicrocode, NeutronWeights or NeutronScratch")
    if not microcode.startswith(_MICROCODE_MARK):
        raise ValueError("its microcode lacks the mark that NXP's converter writes")
    data = slice(position(layer.stored.inputs, "Microcode"))
    inputs, outputs = operands(scope, layer, data, slice(results))
    scratches = tuple(scope.declared(index).nbytes for index in layer.stored.outputs[results:])
    check_limit(sum(scratches), MAX_FILE_BYTES, "bytes in an NPU's scratch")

    *_, (version, target) = [("", ""), *_STAMP.findall(scope.reading.container.description())]
    chips = (npu.name for npu in all_npus() if npu.mark and re.search(npu.mark, target, re.I))
    chip = next(chips, None)
    if target and not chip:
        raise UnsupportedError(f"for {target.removesuffix(' target.')}")
    op = Neutron(
        npu=chip or "neutron",
        declared=tuple(tensor.shape for tensor in outputs),
        microcode=microcode,
        weights=weights,
        kernels=blob("Kernels"),
        scratches=scratches,
        converter=version or "(unknown)",
    )
    add_job(scope, layer, op, inputs, outputs)
