"""Read a job from a file that Vela wrote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.backend.kernels.offload import CACHE_LINE
from nnkiln.formats.limits import MAX_FILE_BYTES, check_limit
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.offloaded import Tensors, add_job, operands, stored_bytes
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Tensor
from nnkiln.ir.ops.offloaded import Workspace
from nnkiln.npus.ethos_u import stream
from nnkiln.npus.ethos_u.job import EthosU
from nnkiln.npus.ethos_u.stream.memory import CONSTANTS, FAST_SCRATCH, SCRATCH, SHRAM
from nnkiln.support.names import quoted
from nnkiln.targets.npus import all_npus

_FIRST_OPERAND = 4
"""Commands, constants, scratch and fast scratch come before the data."""
_BRICK_BYTES = 64
"""The NPU may touch all of a brick of 16 channels, of which a tensor uses only some."""


def read_job(scope: Scope, layer: Layer) -> None:
    inputs, outputs = operands(scope, layer, slice(_FIRST_OPERAND, None), slice(None))
    payload, constants = (stored_bytes(scope, layer.input_index(n)) for n in range(2))
    try:
        hardware, words = stream.read_payload(payload)
        if hardware.name not in (npu.name for npu in all_npus()):
            raise UnsupportedError(f"for {hardware.name}")
        needs = stream.survey(stream.read_commands(words, hardware))
    except stream.StreamError as error:
        raise ValueError(f"its command stream {error}") from None

    scratch, fast = (scope.declared(layer.input_index(n)).nbytes for n in (2, 3))
    sizes = {CONSTANTS: len(constants), SCRATCH: scratch, FAST_SCRATCH: fast}
    sizes[SHRAM] = hardware.shram_bytes
    for region, extent in needs.extents.items():
        if extent > sizes.get(region, 0):
            raise ValueError(
                f"its command stream needs {extent:,} bytes of region {region},"
                f" which has {sizes.get(region, 0):,}"
            )
    check_limit(max(scratch, fast), MAX_FILE_BYTES, "bytes in an NPU's scratch")

    indices = (*layer.stored.inputs[_FIRST_OPERAND:], *layer.stored.outputs)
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
        workspace=Workspace(
            min(scratch, end + _BRICK_BYTES), offsets[: len(inputs)], offsets[len(inputs) :]
        ),
        cache_bytes=fast if FAST_SCRATCH in needs.extents else 0,
    )
    if sum(each.operator == layer.stored.operator for each in scope.stored.layers) > 1:
        # Without a cache, the fast scratch is the scratch under another name.
        cached = fast != scratch
        if op.cache_bytes and not cached:
            raise ValueError("its command stream uses a cache that the file does not have")
        whole = replace(op.workspace, nbytes=scratch + -scratch % CACHE_LINE + fast * cached)
        whole, inputs, outputs = _chained(scope, layer, whole, inputs, outputs)
        op = replace(op, workspace=whole, declared=tuple(tensor.shape for tensor in outputs))
    add_job(scope, layer, op, inputs, outputs)


def _chained(
    scope: Scope, layer: Layer, workspace: Workspace, inputs: Tensors, outputs: Tensors
) -> tuple[Workspace, Tensors, Tensors]:
    """Vela leaves tensors in the scratch for later jobs, so pass all of it from job to job."""
    jobs = [
        n for n, each in enumerate(scope.stored.layers) if each.operator == layer.stored.operator
    ]
    earlier = [node.outputs[-1] for node in scope.nodes if isinstance(node.op, EthosU)]
    if len(earlier) != jobs.index(scope.position):
        raise UnsupportedError("without the earlier ones, whose results it may use")
    if earlier:
        if earlier[-1].size != workspace.nbytes:
            raise ValueError("it does not share the scratch of the job before it")
        inputs = (earlier[-1], *inputs)
        workspace = replace(workspace, resumes=True, input_offsets=(0, *workspace.input_offsets))
    if scope.position != jobs[-1]:
        outputs = (*outputs, Tensor("workspace", (workspace.nbytes,), np.dtype(np.uint8)))
        workspace = replace(
            workspace, continued=True, output_offsets=(*workspace.output_offsets, 0)
        )
    return workspace, inputs, outputs


def _planned_offsets(scope: Scope, scratch: int, indices: Sequence[int]) -> tuple[int, ...]:
    """Where Vela put these tensors, from the start of the scratch.

    Its plan is three words of header, then an offset in the interpreter's arena for each tensor.
    """
    stored = scope.reading.container.metadata("OfflineMemoryAllocation")
    plan = stored[: stored.size // 4 * 4].view("<i4")[3:].tolist()
    if len(plan) < len(scope.stored.tensors):
        raise ValueError("the file lacks Vela's plan of its memory, OfflineMemoryAllocation")
    return tuple(plan[index] - max(plan[scratch], 0) for index in indices)
