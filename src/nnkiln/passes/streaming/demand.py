"""Decide which time steps each layer computes in a push, and which it keeps from earlier ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops.streaming import Shift
from nnkiln.passes.streaming.timeline import Motion, Timeline, motion_of
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted


@dataclass(frozen=True)
class Work:
    """What a push does for one tensor."""

    fresh: tuple[range, ...]
    """Steps to compute: any that padding reaches at the start, and then the newest."""
    kept: range | None = None
    """The steps that a ring holds, if readers need others than the fresh ones."""


class Demand:
    def __init__(self, graph: Graph) -> None:
        self.timelines: dict[Tensor, Timeline] = {}
        self.motions: dict[Node, Motion] = {}
        self.work: dict[Tensor, Work] = {}
        self._hop = 0
        self._follow(graph.nodes)
        self._check_strides()
        self._needs: defaultdict[Tensor, list[range]] = defaultdict(list)
        windows = {node.inputs[0] for node in graph.nodes if isinstance(node.op, Shift)}
        states = [state.next for state in graph.state if state.current not in windows]
        self._need_whole([*graph.outputs, *states])
        for node in reversed(graph.nodes):
            self._pull(node)

    def hop(self, tensor: Tensor) -> int:
        """In the tensor's own steps."""
        return self._hop // self.timelines[tensor].period

    def _follow(self, nodes: Sequence[Node]) -> None:
        framed = False
        for node in nodes:
            if isinstance(op := node.op, Shift):
                self.timelines[node.output] = Timeline(op.axis, op.length, range(op.length))
                window, new = (tensor.shape[op.axis] for tensor in node.inputs)
                self._hop = op.length * new // window
            elif motion := motion_of(node, self.timelines):
                # A push of one frame need not suit the network's strides: it then runs whole.
                if framed and motion.timeline and self._hop % motion.timeline.period:
                    continue
                framed |= node.op.traits.spectral
                self.motions[node] = motion
                if motion.timeline:
                    self.timelines[node.output] = motion.timeline

    def _check_strides(self) -> None:
        stride = math.lcm(*(line.period for line in self.timelines.values()))
        for node in self.motions:
            line = self.timelines.get(node.output)
            if line and self._hop % line.period:
                raise InputError(
                    f"a hop of {self._hop} does not suit the model's strides",
                    f"Layer {node.layers[-1]} ({node.op.name} {quoted(node.name)}) gives one"
                    f" step for every {line.period} of the input.",
                    f"Hops that work are multiples of {stride}, such as --stream {stride}.",
                )

    def _need_whole(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if tensor in self.timelines:
                self._needs[tensor].append(range(self.timelines[tensor].length))

    def _pull(self, node: Node) -> None:
        if isinstance(node.op, Shift):
            newest = range(node.op.length - self._hop, node.op.length)
            self.work[node.output] = _keeping([newest], self._needs[node.output])
        elif motion := self.motions.get(node):
            work = self.work[node.output] = self._work(node.output, motion)
            for tensor in filter(self.timelines.__contains__, node.inputs):
                self._needs[tensor] += [motion.inside(steps) for steps in work.fresh]
        else:
            self._need_whole(node.inputs)

    def _work(self, tensor: Tensor, motion: Motion) -> Work:
        if tensor not in self.timelines:
            return Work((range(motion.length),))
        needs, steady = self._needs[tensor], self.timelines[tensor].steady
        if not needs:
            return Work(())
        wanted = _hull(needs)
        # Steps only ever move towards the start, so none outside `wanted` is worth computing.
        newest = range(min(steady.stop, wanted.stop) - self.hop(tensor), wanted.stop)
        head = range(wanted.start, steady.start)
        fresh = [_widened(motion, head), newest] if head else [newest]
        if max(wanted.start, fresh[0].stop if head else 0) >= newest.start:
            fresh = [_widened(motion, wanted)]
        return _keeping(fresh, needs)


def _widened(motion: Motion, steps: range) -> range:
    """A layer needs some input, so steps that read only padding take in their neighbours."""
    while not motion.inside(steps):
        early = motion.reach(steps).stop <= 0
        steps = range(steps.start - (not early), steps.stop + early)
    return steps


def _keeping(fresh: Sequence[range], needs: Sequence[range]) -> Work:
    met = all(any(need[0] in part and need[-1] in part for part in fresh) for need in needs)
    return Work(tuple(fresh), None if met else _hull([*fresh, *needs]))


def _hull(ranges: Sequence[range]) -> range:
    return range(min(each.start for each in ranges), max(each.stop for each in ranges))
