"""From a choice of precisions to a file that loads."""

from __future__ import annotations

from dataclasses import dataclass

from ai_edge_litert import interpreter as litert

from nnkiln.formats import tflite
from nnkiln.formats.tflite import micro
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.quantizer.conversion import Conversion, Converter
from nnkiln.quantizer.precision import Choices, Plan, Planner, Precision
from nnkiln.quantizer.whole_numbers import retype_whole_numbers
from nnkiln.support.errors import InputError


class InexpressibleError(Exception):
    """No TFLite file can hold the graph. The message is the cause."""


@dataclass(frozen=True)
class Written:
    content: bytes
    graph: Graph
    """As read back from `content`."""
    plan: Plan
    origins: dict[str, Tensor]
    """The float tensor that each computed one stands for, by its name."""
    lacking: tuple[str, ...]
    """What TFLite Micro would need to run it."""


def write_model(converter: Converter, planner: Planner, choices: Choices) -> Written:
    """A node whose scales the runtimes refuse, as when a sum cancels, gets more precision."""
    while True:
        plan = planner.plan(choices)
        conversion = converter.convert(plan)
        graph = _retyped(conversion, converter)
        try:
            content, written = round_trip(graph)
        except InexpressibleError:
            integer = [n for n, each in plan.nodes.items() if each is not Precision.FLOAT]
            refused = [node for node in integer if not _loads(conversion.nodes[node])]
            if not refused:
                raise
            for node in refused:
                planner.refuse(node, plan.nodes[node])
        else:
            lacking = dict.fromkeys(filter(None, map(micro.lacking, graph.nodes)))
            return Written(content, written, plan, conversion.origins, tuple(lacking))


def _retyped(conversion: Conversion, converter: Converter) -> Graph:
    seen = converter.statistics.magnitudes
    magnitudes = {name: seen[t] for name, t in conversion.origins.items() if t in seen}
    return retype_whole_numbers(conversion.graph, magnitudes)


def round_trip(graph: Graph) -> tuple[bytes, Graph]:
    """Our reader goes first: it refuses the scales on which LiteRT would abort."""
    try:
        content = tflite.write(graph)
        written = tflite.read(content, "the result")
        resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        litert.Interpreter(
            model_content=content, experimental_op_resolver_type=resolver
        ).allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise InexpressibleError(str(error).strip().rstrip(".")) from None
    except InputError as error:
        raise InexpressibleError((*error.details, error.summary)[0].rstrip(".")) from None
    return content, written


def _loads(node: Node) -> bool:
    inputs = tuple(dict.fromkeys(tensor for tensor in node.inputs if tensor.data is None))
    try:
        round_trip(retype_whole_numbers(Graph(inputs, node.outputs, (node,)), {}))
    except InexpressibleError:
        return False
    return True
