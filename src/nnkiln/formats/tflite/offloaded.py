"""The custom operators in which Arm's Vela and NXP's converter leave their NPUs' jobs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnkiln.formats import ethos_u
from nnkiln.formats.ethos_u.operations import CONSTANTS, FAST_SCRATCH, SCRATCH, SHRAM
from nnkiln.formats.ethos_u.payload import ALIGNMENT
from nnkiln.formats.limits import MAX_FILE_BYTES, check_limit
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import custom
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Node, Tensor
from nnkiln.ir.ops.offloaded import EthosU, Neutron, Offloaded
from nnkiln.support.names import quoted
from nnkiln.targets.npus import all_npus

Tensors = tuple[Tensor, ...]

ETHOS_U, NEUTRON = custom("ethos-u"), custom("NeutronGraph")

_ETHOS_U_PREFIX = 4
"""Commands, constants, scratch and fast scratch come before the data."""
_BRICK_BYTES = 64
"""The NPU may touch all of a brick of 16 channels, of which a tensor uses only some."""
_MICROCODE_MARK = b"nMCd"
_STAMP = re.compile(
    r"neutron[-_](?:converter|compiler)\s+(?:Version: *)?(?P<version>[\w.+-]{1,40})"
    r"(?:\s+(?:Target: *|for )(?P<target>[\w .+-]{1,60}))?",
    re.ASCII,
)
"""One sentence before version 3.0 of NXP's converter, and a line for each fact since."""


def read_ethos_u(scope: Scope, layer: Layer) -> None:
    inputs, outputs = _data(scope, layer, slice(_ETHOS_U_PREFIX, None), slice(None))
    payload, constants = (_stored_bytes(scope, layer.input_index(n)) for n in range(2))
    try:
        hardware, words = ethos_u.read_payload(payload)
        if hardware.name not in (npu.name for npu in all_npus()):
            raise UnsupportedError(f"for {hardware.name}")
        needs = ethos_u.survey(ethos_u.read_commands(words), hardware)
    except ethos_u.StreamError as error:
        raise ValueError(f"its command stream {error}") from None

    scratch, fast = (scope.declared(layer.input_index(n)).nbytes for n in (2, 3))
    sizes = {CONSTANTS: len(constants), SCRATCH: scratch, FAST_SCRATCH: fast}
    sizes[SHRAM] = hardware.shram_bytes // hardware.cores
    for region, extent in needs.extents.items():
        if extent > sizes.get(region, 0):
            raise ValueError(
                f"its command stream needs {extent:,} bytes of region {region},"
                f" which has {sizes.get(region, 0):,}"
            )
    check_limit(max(scratch, fast), MAX_FILE_BYTES, "bytes in an NPU's scratch")

    indices = (*layer.stored.inputs[_ETHOS_U_PREFIX:], *layer.stored.outputs)
    offsets = _planned_offsets(scope, layer.input_index(2), indices)
    end = needs.extents.get(SCRATCH, 0)
    for offset, tensor in zip(offsets, inputs + outputs, strict=True):
        if offset < 0 or offset % tensor.dtype.itemsize or offset + tensor.nbytes > scratch:
            raise ValueError(f"its tensor {quoted(tensor.name)} has no place in its scratch")
        end = max(end, offset + tensor.nbytes)
    op = EthosU(
        npu=hardware.name,
        declared=tuple(tensor.shape for tensor in outputs),
        work=needs.macs,
        payload=payload,
        constants=constants,
        workspace_bytes=min(scratch, end + _BRICK_BYTES),
        input_offsets=offsets[: len(inputs)],
        output_offsets=offsets[len(inputs) :],
        cache_bytes=fast if FAST_SCRATCH in needs.extents else 0,
    )
    if sum(each.operator == ETHOS_U for each in scope.stored.layers) > 1:
        # Without a cache, the fast scratch is the scratch under another name.
        cached = fast != scratch
        if op.cache_bytes and not cached:
            raise ValueError("its command stream uses a cache that the file does not have")
        op = replace(op, workspace_bytes=scratch + -scratch % ALIGNMENT + fast * cached)
        op, inputs, outputs = _chained(scope, op, inputs, outputs)
    _add(scope, layer, op, inputs, outputs)


def _chained(
    scope: Scope, op: EthosU, inputs: Tensors, outputs: Tensors
) -> tuple[EthosU, Tensors, Tensors]:
    """Vela leaves tensors in the scratch for later jobs, so pass all of it from job to job."""
    jobs = [n for n, each in enumerate(scope.stored.layers) if each.operator == ETHOS_U]
    earlier = [node.outputs[-1] for node in scope.nodes if isinstance(node.op, EthosU)]
    if len(earlier) != jobs.index(scope.position):
        raise UnsupportedError("without the earlier ones, whose results it may use")
    if earlier:
        if earlier[-1].size != op.workspace_bytes:
            raise ValueError("it does not share the scratch of the job before it")
        inputs = (earlier[-1], *inputs)
        op = replace(op, resumes=True, input_offsets=(0, *op.input_offsets))
    if scope.position != jobs[-1]:
        outputs = (*outputs, Tensor("workspace", (op.workspace_bytes,), np.dtype(np.uint8)))
        op = replace(op, continued=True, output_offsets=(*op.output_offsets, 0))
    return replace(op, declared=tuple(tensor.shape for tensor in outputs)), inputs, outputs


def read_neutron(scope: Scope, layer: Layer) -> None:
    """Each version of the converter lists other buffers after the data, so they go by name."""

    def position(indices: Sequence[int], role: str) -> int | None:
        names = (scope.stored.tensors[index].name for index in indices)
        return next((n for n, name in enumerate(names) if f"Neutron{role}" in name), None)

    def blob(role: str) -> bytes | None:
        found = position(layer.stored.inputs, role)
        return None if found is None else _stored_bytes(scope, layer.input_index(found))

    microcode, weights = blob("Microcode"), blob("Weights")
    results = position(layer.stored.outputs, "Scratch")
    if microcode is None or weights is None or results is None:
        raise ValueError("it lacks NeutronMicrocode, NeutronWeights or NeutronScratch")
    if not microcode.startswith(_MICROCODE_MARK):
        raise ValueError("its microcode lacks the mark that NXP's converter writes")
    operands = slice(position(layer.stored.inputs, "Microcode"))
    inputs, outputs = _data(scope, layer, operands, slice(results))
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
        converter=version or "of an unknown version",
    )
    _add(scope, layer, op, inputs, outputs)


def _data(scope: Scope, layer: Layer, inputs: slice, outputs: slice) -> tuple[Tensors, Tensors]:
    if scope.callers:
        raise UnsupportedError("within a branch or a loop")
    if scope.resized:
        raise UnsupportedError("after a change of shape, since it is compiled for its own")
    given = tuple(map(layer.input, range(len(layer.stored.inputs))[inputs]))
    made = tuple(replace(scope.declared(i), data=None) for i in layer.stored.outputs[outputs])
    return given, made


def _add(scope: Scope, layer: Layer, op: Offloaded, inputs: Tensors, outputs: Tensors) -> None:
    if not inputs or not outputs or not all(tensor.size for tensor in outputs):
        raise ValueError("it lacks an input or an output")
    scope.nodes.append(Node(op, inputs, outputs, (scope.position,)))
    for index, tensor in zip(layer.stored.outputs, outputs, strict=False):
        scope.bind(index, tensor)


def _stored_bytes(scope: Scope, index: int) -> bytes:
    return scope.stored.tensors[index].data.tobytes()


def _planned_offsets(scope: Scope, scratch: int, indices: Sequence[int]) -> tuple[int, ...]:
    """Where Vela put these tensors, from the start of the scratch.

    Its plan is three words of header, then an offset in the interpreter's arena for each tensor.
    """
    stored = scope.reading.container.metadata("OfflineMemoryAllocation")
    plan = stored[: stored.size // 4 * 4].view("<i4")[3:].tolist()
    if len(plan) < len(scope.stored.tensors):
        raise ValueError("the file lacks Vela's plan of its memory, OfflineMemoryAllocation")
    return tuple(plan[index] - max(plan[scratch], 0) for index in indices)


OFFLOADED: dict[str, Callable[[Scope, Layer], None]] = {
    ETHOS_U: read_ethos_u,
    NEUTRON: read_neutron,
}
