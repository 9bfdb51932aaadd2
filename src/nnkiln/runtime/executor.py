"""Compile a layer group, and start it on cores."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import nnkiln
from nnkiln import api
from nnkiln.api.build import check_runnable, check_whole
from nnkiln.backend.codegen.opencl import write_opencl
from nnkiln.backend.codegen.program import Program
from nnkiln.backend.compiler import make_planner
from nnkiln.backend.schedule.check import check_plan
from nnkiln.backend.stages import balanced, divide
from nnkiln.execute.devices import open_device
from nnkiln.execute.toolchains import Toolchain
from nnkiln.ir import Graph
from nnkiln.ir.layers import source_layers
from nnkiln.ir.ops.offloaded import check_executable
from nnkiln.runtime import opencl
from nnkiln.runtime.configuration import Configuration
from nnkiln.runtime.cores import Core, DeviceType, Worker, processor_count
from nnkiln.runtime.engines import DeviceEngine, Engine, NativeEngine, runs_in_process
from nnkiln.runtime.objects import ExecutionObject, LayerGroup
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options
from nnkiln.targets import NO_EVE, find_target


class Executor:
    """An execution object for one group on each of some cores. Close it, or use it in a `with`."""

    def __init__(
        self,
        device_type: DeviceType,
        ids: Iterable[int],
        configuration: Configuration,
        layers_group_id: int = 1,
        *,
        target: str = "host",
    ) -> None:
        """With a `target` that this machine cannot run, each core drives an emulator."""
        indices = sorted(set(map(int, ids)))
        check_cores(device_type, indices)
        model = configuration.load()
        graph, group = _group(model, configuration, layers_group_id)
        check_stateless(graph, len(indices))
        start = _engine_starter(replace(model, graph=graph), device_type, target)
        with contextlib.ExitStack() as opened:
            self._objects = []
            for index in indices:
                stage = Worker(start(index), Core.of(device_type, index))
                opened.callback(stage.close)
                self._objects.append(ExecutionObject([(group, stage)]))
            self._opened = opened.pop_all()

    @staticmethod
    def get_num_devices(device_type: DeviceType) -> int:
        if device_type is DeviceType.OPENCL:
            return len(opencl.devices())
        return processor_count() if device_type is DeviceType.CPU else 0

    @staticmethod
    def get_api_version() -> str:
        return nnkiln.__version__

    def get_num_execution_objects(self) -> int:
        return len(self._objects)

    def at(self, index: int) -> ExecutionObject:
        if not 0 <= index < len(self._objects):
            raise InputError(f"there is no object {index}: the executor has {len(self._objects)}")
        return self._objects[index]

    __getitem__ = at
    __len__ = get_num_execution_objects

    def __iter__(self) -> Iterator[ExecutionObject]:
        return iter(self._objects)

    def close(self) -> None:
        """Wait for the frames that are being computed. Waiting for any other raises an error."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_cores(device_type: DeviceType, indices: Sequence[int]) -> None:
    if not isinstance(device_type, DeviceType):
        raise InputError(f"{device_type!r} is not a DeviceType, such as DeviceType.CPU")
    if device_type is DeviceType.EVE:
        raise InputError(NO_EVE, "Use DeviceType.CPU or DeviceType.OPENCL.")
    if not indices:
        raise InputError("at least one core is needed")
    count = Executor.get_num_devices(device_type)
    if missing := [index for index in indices if not 0 <= index < count]:
        raise InputError(
            f"there is no core {device_type.name}{missing[0]}",
            f"This machine has {count} of that type, counted from 0.",
            *["OpenCL needs a driver, such as Debian's pocl-opencl-icd."] * (not count),
        )


def check_stateless(graph: Graph, copies: int) -> None:
    if graph.state and copies > 1:
        raise InputError(
            "the model carries state from frame to frame, so frames cannot be dealt out to cores",
            "Use one core, or cut it into groups and give each group one.",
        )


def start_engine(program: Program, toolchain: Toolchain) -> Engine:
    if runs_in_process(program, toolchain):
        return NativeEngine(program, toolchain)
    return DeviceEngine(open_device(program, toolchain))


def _engine_starter(model: api.Model, kind: DeviceType, target: str) -> Callable[[int], Engine]:
    """Compile, and give what starts the result on the core with an index."""
    if kind is not DeviceType.OPENCL:
        build = api.compile(model, target, name="group")
        check_runnable(build)
        return lambda _: start_engine(build.program, build.toolchain)
    if target != "host":
        raise InputError(f"an OpenCL device runs OpenCL C, and not code for {target}")
    check_whole(model, "group")
    check_executable(model.graph, model.path)
    plan = make_planner(model.graph, find_target("portable"), Options()).usual()
    check_plan(plan)
    return partial(opencl.OpenClEngine, write_opencl(plan))


def _group(model: api.Model, configuration: Configuration, number: int) -> tuple[Graph, LayerGroup]:
    stored = model.graph.layer_groups if configuration.groups == 1 else {}
    layer_map = {**stored, **configuration.layer_index_to_layer_group_id}
    if configuration.run_full_net:
        layer_map, number = {}, 1
    elif not layer_map:
        count = configuration.groups
        layer_map = balanced(model.graph, count, [find_target("host")] * count)
    graphs = divide(model.graph, layer_map)
    if not 1 <= number <= len(graphs):
        raise InputError(
            f"there is no group {number}: the configuration makes {len(graphs)}",
            "Set its `groups`, or its `layer_index_to_layer_group_id`.",
        )
    graph = graphs[number - 1]
    layers = {each.index: each.output for each in source_layers(graph)}
    layers = layers if configuration.enable_layer_dump else {}
    network = (model.path.resolve(), [[node.layers for node in each.nodes] for each in graphs])
    group = LayerGroup(number, network, graph.inputs, graph.outputs, layers)
    return replace(graph, outputs=(*graph.outputs, *layers.values())), group
