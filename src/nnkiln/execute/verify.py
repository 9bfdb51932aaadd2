"""Compare generated code, as shipped, with the NumPy meaning of the graph as imported."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from nnkiln.apps.samples import Sample, Samples
from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices import Device, DeviceError, TraceRecord, open_device
from nnkiln.execute.rounding import Observed, Roundings
from nnkiln.execute.stimuli import extreme_samples, random_samples
from nnkiln.execute.toolchains import Toolchain
from nnkiln.execute.toolchains.gcc import second_toolchain
from nnkiln.ir import Array, Graph, Tensor
from nnkiln.ir.ops import Interpreter
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.progress import announce, counted

DEFAULT_TOLERANCE = 1e-4

_RANDOM_INPUTS = range(2, 25)
_INSTRUCTION_BUDGET = 300_000_000
"""About how much emulation to spend on random inputs: a few seconds' worth."""


@dataclass(frozen=True)
class Mismatch:
    """The first element that differs from the reference."""

    input: str
    layer: int | None
    """The position in the model of the layer that computes the tensor."""
    operator: str | None
    tensor: str
    element: tuple[int, ...]
    expected: float
    actual: float
    step: str | None
    """The C function that stored it, or None if no step was seen to go wrong."""


@dataclass(frozen=True)
class Verification:
    inputs: Mapping[str, int]
    """How many were planned of each kind: `random`, `extreme` and `data`."""
    passed_inputs: int
    traced_inputs: int
    """On how many the steps' own results were compared, as well as the model's outputs."""
    compared_values: int
    largest_difference: float
    """Among the model's outputs."""
    rounded_values: int
    """How many were rounded the other way after float layers. The reference went on from those."""
    tolerance: float
    peak_stack_bytes: int | None
    checks: tuple[str, ...]
    toolchains: tuple[str, ...]
    """The builds that were checked. A failure is the last one's."""
    port: str | None
    """The serial port, if a board ran the code."""
    warnings: tuple[str, ...]
    mismatch: Mismatch | None
    failure: CheckError | None
    """The mismatch, fault or hang that ended the check, ready to raise."""

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def exact(self) -> bool:
        return self.passed and self.largest_difference == 0 and not self.rounded_values


@dataclass(frozen=True)
class _Case:
    kind: str
    description: str
    sample: Sample
    traced: bool = True


def verify(
    graph: Graph,
    program: Program,
    toolchain: Toolchain,
    data: Samples | Sequence[Sample] = (),
    *,
    count: int | None = None,
    seed: int = 0,
    tolerance: float = DEFAULT_TOLERANCE,
    board: Callable[[], Device] | None = None,
    gcc_too: bool = False,
) -> Verification:
    """Run `count` random inputs, some extreme ones and all of `data`, until one fails.

    Integers must be equal, unless an NPU takes part. Then they, like floats, may be off by
    `tolerance` times the larger of 1 and their tensor's largest expected magnitude. A final softmax
    hides most small errors, so a traced build of the same code also has each step's results
    compared. A model with state takes each kind of input as one sequence, from its initial state.
    If `board` opens the device, only the outputs are compared. With `gcc_too`, the build by the
    target's GCC, if that is installed, then takes the same inputs.
    """
    if not 0 <= tolerance < math.inf:
        raise InputError(f"the tolerance must be zero or more, not {tolerance}")
    if seed < 0 or (count or 0) < 0:
        raise InputError("the seed and the count of random inputs cannot be negative")
    check = partial(_verify_build, graph, program, data, count, seed, tolerance, board)
    first = check(toolchain, trace=True)
    if not gcc_too or board or not first.passed:
        return first
    gcc, skipped = second_toolchain(toolchain)
    if gcc is None:
        return replace(first, warnings=(*first.warnings, *filter(None, [skipped])))
    both = (*first.toolchains, gcc.description)
    try:
        second = check(gcc, trace=False)
        second = second if second.passed else check(gcc, trace=True)
    except InputError as error:  # It builds other programs, so the fault is this code's.
        return replace(first, toolchains=both, warnings=(), failure=CheckError(*error.args))
    if not second.passed:
        return replace(second, toolchains=both)
    peaks = [each.peak_stack_bytes for each in (first, second) if each.peak_stack_bytes is not None]
    return replace(
        first,
        toolchains=both,
        largest_difference=max(first.largest_difference, second.largest_difference),
        rounded_values=max(first.rounded_values, second.rounded_values),
        peak_stack_bytes=max(peaks, default=None),
    )


def _verify_build(
    graph: Graph,
    program: Program,
    data: Samples | Sequence[Sample],
    count: int | None,
    seed: int,
    tolerance: float,
    board: Callable[[], Device] | None,
    toolchain: Toolchain,
    trace: bool,
) -> Verification:
    """Without `trace`, the steps are followed only where the reference needs their roundings."""
    affordable = _INSTRUCTION_BUDGET // max(program.instructions * toolchain.target.slowdown, 1)
    affordable = min(max(affordable, _RANDOM_INPUTS[0]), _RANDOM_INPUTS[-1])
    made = list(_made_cases(graph, affordable, count, seed))
    # The traced build of a model with state must see every sample, to keep in step.
    most_traced = len(data) if graph.state else affordable
    given = (
        _Case("data", f"sample {index} of the data", sample, traced=index < most_traced)
        for index, sample in enumerate(data)
    )
    comparison = _Comparison(graph, program, tolerance)
    trace = not board and (trace or bool(comparison.roundings.nodes))
    failure: CheckError | None = None
    mismatch = shipped = None
    passed, kind = 0, made[0].kind
    try:
        with (
            board() if board else open_device(program, toolchain) as shipped,
            open_device(program, toolchain, traced=True)
            if trace
            else contextlib.nullcontext() as traced,
        ):
            for case in counted("Checking input", chain(made, given), len(made) + len(data)):
                if graph.state and case.kind != kind:
                    comparison.restart(shipped, traced)
                kind = case.kind
                if mismatch := comparison.check(case, shipped, traced):
                    failure = _explain(mismatch, program, toolchain, shipped.port)
                    break
                passed += 1
                # Every other run starts from fresh noise, and the rest from the last run's remains.
                if passed % 2 == 0 and not graph.state:
                    shipped.reset()
            else:
                announce("Checking alignment")
                shipped.audit(*made[0].sample)
    except DeviceError as error:
        failure = error
    kinds = [case.kind for case in made]
    return Verification(
        inputs={kind: kinds.count(kind) for kind in ("random", "extreme")} | {"data": len(data)},
        passed_inputs=passed,
        traced_inputs=min(passed, len(made) + most_traced) if trace else 0,
        compared_values=comparison.values,
        largest_difference=comparison.largest_difference,
        rounded_values=sum(comparison.roundings.taken.values()),
        tolerance=tolerance,
        peak_stack_bytes=shipped.peak_stack_bytes if shipped else None,
        checks=shipped.checks if shipped else (),
        toolchains=() if board else (toolchain.description,),
        port=shipped.port if shipped else None,
        warnings=(*shipped.warnings, *comparison.warnings(shipped))
        if shipped and not failure
        else (),
        mismatch=mismatch,
        failure=failure,
    )


def _made_cases(graph: Graph, affordable: int, count: int | None, seed: int) -> Iterator[_Case]:
    for index, sample in enumerate(
        random_samples(graph, affordable if count is None else count, seed)
    ):
        yield _Case("random", f"random input {index} of seed {seed}", sample)
    for description, sample in list(extreme_samples(graph, seed).items())[:affordable]:
        yield _Case("extreme", description, sample)


class _Comparison:
    def __init__(self, graph: Graph, program: Program, tolerance: float) -> None:
        self._graph = graph
        self._program = program
        self._tolerance = tolerance
        self._offloads = bool(program.partition and program.partition.jobs)
        self._interpreter = Interpreter(graph)
        self.roundings = Roundings(graph, tolerance)
        self._first_outputs: Sequence[Array] = ()
        self._varied: set[int] = set()
        self.values = 0
        self.largest_difference = 0.0

    def restart(self, *devices: Device | None) -> None:
        self._interpreter.reset()
        for device in filter(None, devices):
            device.reset()

    def check(self, case: _Case, shipped: Device, traced: Device | None) -> Mismatch | None:
        try:
            outputs = shipped.run(*case.sample)
        except DeviceError as error:
            raise (error if error.located or not traced else _locate(error, case, traced)) from None
        records: Sequence[TraceRecord] = ()
        if traced and self.roundings.nodes:
            traced.run(*case.sample)
            records = traced.trace
        evaluate = partial(self.roundings.evaluate, self._observed(outputs, records))
        expected = self._interpreter.trace(case.sample, evaluate)
        mismatch = self._compare_outputs(case, outputs, expected)
        if traced and (mismatch or case.traced):
            if not records:
                traced.run(*case.sample)
            return self._compare_steps(case, traced.trace, expected) or mismatch
        return mismatch

    def _observed(self, outputs: Sequence[Array], records: Sequence[TraceRecord]) -> Observed:
        found = defaultdict(list)
        for record in records:
            if trace := self._program.steps[record.step].trace:
                found[trace.tensor].append(trace.locate(record.row, record.payload))
        for tensor, output in zip(self._graph.outputs, outputs, strict=True):
            found[tensor].append((np.arange(tensor.size), output.ravel()))
        return found

    def warnings(self, device: Device) -> Iterator[str]:
        if not device.port:
            if self._program.partition:
                yield from self._program.partition.caveats(self._graph)
            library = device.toolchain.target.library
            if any(step.kernel == library for step in self._program.steps):
                yield f"a stand-in took the place of {library}, so only the calls are proved"
        for node, count in self.roundings.taken.items():
            yield (
                f"layer {node.layers[-1]} ({node.op.name}) rounded {count:,} value(s) the other"
                " way, since the floats before it lay within the tolerance of a tie; later layers"
                " were checked from those values"
            )
        for index, tensor in enumerate(self._graph.outputs):
            if index not in self._varied:
                name = f" ({tensor.name})" if tensor.name else ""
                yield (
                    f"output {index}{name} never varied, so its agreement proves little;"
                    " give real inputs with --data"
                )

    def _compare_outputs(
        self, case: _Case, outputs: Sequence[Array], expected: Mapping[Tensor, Array]
    ) -> Mismatch | None:
        self._first_outputs = self._first_outputs or outputs
        first = None
        for index, (tensor, actual) in enumerate(zip(self._graph.outputs, outputs, strict=True)):
            if actual.tobytes() != self._first_outputs[index].tobytes():
                self._varied.add(index)
            wanted = _reference(tensor, expected)
            largest = float(_differences(wanted, actual.ravel()).max(initial=0))
            self.largest_difference = max(self.largest_difference, largest)
            everywhere = np.arange(tensor.size)
            first = first or self._compare(case, tensor, wanted, everywhere, actual.ravel(), None)
        return first

    def _compare_steps(
        self, case: _Case, records: Sequence[TraceRecord], expected: Mapping[Tensor, Array]
    ) -> Mismatch | None:
        """Records are in the order of running, so the first that differs is a cause."""
        for record in records:
            step = self._program.steps[record.step]
            if step.trace and (tensor := self._imported(step.trace.tensor, step.layers, expected)):
                indices, actual = step.trace.locate(record.row, record.payload)
                wanted = _reference(tensor, expected)
                if found := self._compare(case, tensor, wanted, indices, actual, step.function):
                    return found
        return None

    def _imported(
        self, tensor: Tensor, layers: Sequence[int], expected: Mapping[Tensor, Array]
    ) -> Tensor | None:
        """A pass may reshape a layer's output, or add tensors that the reference does not have."""
        if tensor in expected or tensor.data is not None:
            return tensor
        nodes = (node for node in self._graph.nodes if node.layers[-1:] == tuple(layers[-1:]))
        outputs = (output for node in nodes for output in node.outputs)
        return next((t for t in outputs if (t.name, t.size) == (tensor.name, tensor.size)), None)

    def _compare(
        self,
        case: _Case,
        tensor: Tensor,
        wanted: Array,
        indices: Array,
        actual: Array,
        step: str | None,
    ) -> Mismatch | None:
        self.values += actual.size
        allowed = 0.0
        if tensor.dtype.kind == "f" or self._offloads:
            finite = wanted[np.isfinite(wanted)].astype(np.float64)
            allowed = self._tolerance * float(np.abs(finite).max(initial=1))
        wrong = np.flatnonzero(_differences(wanted[indices], actual) > allowed)
        if not wrong.size:
            return None
        node = self._graph.producers.get(tensor)
        index = indices[wrong[0]]
        return Mismatch(
            input=case.description,
            layer=node.layers[-1] if node and node.layers else None,
            operator=node.op.name if node else None,
            tensor=tensor.name,
            element=tuple(map(int, np.unravel_index(index, tensor.shape))),
            expected=wanted[index].item(),
            actual=actual[wrong[0]].item(),
            step=step,
        )


def _reference(tensor: Tensor, expected: Mapping[Tensor, Array]) -> Array:
    return (expected[tensor] if tensor.data is None else tensor.data).ravel()


def _differences(expected: Array, actual: Array) -> Array:
    """Equal infinities and two NaNs agree; one NaN is infinitely wrong."""
    with np.errstate(invalid="ignore"):
        gaps = np.abs(expected.astype(np.float64) - actual)
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def _locate(error: DeviceError, case: _Case, traced: Device) -> DeviceError:
    """Repeat a fault on the traced build, once for each edge, in case that can name its step."""
    with contextlib.suppress(InputError):  # A native device closes when its process dies.
        for _ in range(2):
            try:
                traced.reset()
                traced.run(*case.sample)
            except DeviceError as repeated:
                if repeated.located:
                    return repeated
    return error


def _explain(
    mismatch: Mismatch, program: Program, toolchain: Toolchain, port: str | None
) -> CheckError:
    offloads = bool(program.partition and program.partition.jobs)
    place = f"tensor {mismatch.tensor!r}"
    if mismatch.layer is not None:
        place = f"layer {mismatch.layer} ({mismatch.operator} {mismatch.tensor!r})"
    cause = "This is an output; in a traced build, every step agreed with the reference."
    built = f"the code was built with {toolchain.description}"
    if port:
        cause = (
            "If `verify` passes without --port, suspect the board's caches, memories or compiler."
        )
        built = f"the code ran on the board at {port}"
    return CheckError(
        f"{program.name} differs from the reference on {toolchain.target.name}",
        f"The first difference is in {place}.",
        f"Element {list(mismatch.element)} is {mismatch.actual}, not {mismatch.expected}.",
        f"It was stored by {mismatch.step}() in {program.name}.c." if mismatch.step else cause,
        f"The input was {mismatch.input}; {built}.",
        *["An NPU rounds some layers in its own way; --tolerance allows for that."] * offloads,
    )
