"""Settle a model's inputs and outputs: where it is cut, and the lengths that its file left open."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from nnkiln.formats.limits import check_shape
from nnkiln.formats.onnx.container import EDGE_TYPES, type_name
from nnkiln.formats.onnx.dataflow import names_read, needed_nodes
from nnkiln.formats.onnx.labels import Labels
from nnkiln.formats.onnx.scope import initializers
from nnkiln.formats.selection import (
    OPEN,
    Selection,
    find_names,
    idle_cut,
    spelled,
    unsupported_edge,
    wrong_shape,
)
from nnkiln.ir import Shape, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted


class Interface:
    """`layers` are the positions of the nodes that lead from `inputs` to the names in `outputs`."""

    def __init__(
        self, model: onnx.ModelProto, selection: Selection, source: str, labels: Labels
    ) -> None:
        self._source, graph = source, model.graph
        self.notices: tuple[str, ...] = ()
        constants = initializers(graph)
        # Early versions of the format list the weights among the inputs.
        declared = {each.name: each.type for each in graph.input if each.name not in constants}
        written = (name for node in graph.node for name in node.output if name)
        known = list(dict.fromkeys((*declared, *written, *constants)))
        cut, ends = (
            [known[position] for position in find_names(names, known, "tensor", source)]
            for names in (selection.cut_inputs, selection.cut_outputs)
        )
        self.outputs = ends or [each.name for each in graph.output]
        if not self.outputs:
            raise ValueError("it has no outputs")
        for each in graph.output:
            if each.name in self.outputs and each.type.WhichOneof("value"):
                self._check(each.name, each.type, "output")
        self.layers = needed_nodes(graph.node, {*cut, *declared}, self.outputs)
        if cut or ends:
            read = {name for n in self.layers for name in names_read(graph.node[n])}
            read.update(self.outputs)
            for name in cut:
                if name not in read:
                    raise idle_cut(source, name)
            types = _inferred_types(model) if cut else {}
            kept = {name: kind for name, kind in declared.items() if name in read}
            declared = {name: types.get(name, onnx.TypeProto()) for name in cut} | kept

        for name, kind in declared.items():
            self._check(name, kind, "input")
        names = list(declared)
        chosen = {names[n]: s for n, s in selection.shapes_by_position(names, source).items()}
        self.reshaped = bool(chosen)
        lengths = self._named_lengths(declared, chosen)
        self.inputs = [
            Tensor(
                name,
                chosen[name] if name in chosen else self._default_shape(name, kind, lengths),
                EDGE_TYPES[kind.tensor_type.elem_type or onnx.TensorProto.FLOAT],
                labels=labels.get(name, ()),
            )
            for name, kind in declared.items()
        ]
        for tensor in self.inputs:
            check_shape(tensor.shape, f"input {quoted(tensor.name)}")
            if not tensor.size:
                raise unsupported_edge(source, "input", tensor.name, "is empty")

    def _check(self, name: str, kind: onnx.TypeProto, role: str) -> None:
        """A type that is not known is taken for float32."""
        form, code = kind.WhichOneof("value"), kind.tensor_type.elem_type
        if form not in (None, "tensor_type"):
            what = f"is of {str(form).replace('_', ' ')}"
            raise unsupported_edge(self._source, role, name, what)
        if code == onnx.TensorProto.STRING and role == "input":
            raise InputError(
                f"input {quoted(name)} of {self._source} is text that is not just a category",
                "Text may only go to a OneHotEncoder or a LabelEncoder that gives numbers.",
                "Export the model from its numeric features, or start there with --cut-inputs.",
            )
        if code and code not in EDGE_TYPES:
            raise unsupported_edge(self._source, role, name, f"is {type_name(code)}")
        if code == onnx.TensorProto.DOUBLE:
            self.notices = ("the model's float64 is computed in float32, inputs and outputs too",)

    def _named_lengths(
        self, declared: dict[str, onnx.TypeProto], chosen: dict[str, Shape]
    ) -> dict[str, int]:
        """What the chosen shapes say of lengths that have names, and which other inputs share."""
        lengths: dict[str, int] = {}
        for name, shape in chosen.items():
            if not declared[name].tensor_type.HasField("shape"):
                continue
            dims = declared[name].tensor_type.shape.dim
            fixed = _signature(dims)
            pairs = zip(fixed, shape, strict=False)
            if len(fixed) != len(shape) or any(own not in (OPEN, n) for own, n in pairs):
                raise wrong_shape(self._source, name, shape, fixed)
            lengths |= {d.dim_param: n for d, n in zip(dims, shape, strict=True) if d.dim_param}
        return lengths

    def _default_shape(self, name: str, kind: onnx.TypeProto, lengths: dict[str, int]) -> Shape:
        """An open batch is 1. That is a first axis, or one named like it or like a batch."""
        advice = f"Give its lengths, as in --input-shape {name}="
        if not kind.tensor_type.HasField("shape"):
            raise InputError(
                f"input {quoted(name)} of {self._source} has no shape", f"{advice}1,3,96,96."
            )
        dims = kind.tensor_type.shape.dim
        signature, shape = _signature(dims), []
        for axis, (dim, length) in enumerate(zip(dims, signature, strict=True)):
            length = lengths.get(dim.dim_param, length)
            if length == OPEN and (axis == 0 or "batch" in dim.dim_param.lower()):
                length = 1
                if dim.dim_param:
                    lengths[dim.dim_param] = 1
            shape.append(length)
        if OPEN in shape:
            example = ",".join("96" if length == OPEN else str(length) for length in shape)
            raise InputError(
                f"input {quoted(name)} of {self._source} has the open shape {spelled(signature)}",
                f"{advice}{example}.",
            )
        return tuple(shape)


def _signature(dims: Sequence[onnx.TensorShapeProto.Dimension]) -> Shape:
    return tuple(max(dim.dim_value, OPEN) if dim.HasField("dim_value") else OPEN for dim in dims)


def _inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """The part before a cut is never read, since it may be what cannot be."""
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        graph = model.graph
    constants = {
        each.name: onnx.helper.make_tensor_type_proto(each.data_type, each.dims)
        for each in graph.initializer
    }
    return {e.name: e.type for e in (*graph.input, *graph.value_info, *graph.output)} | constants
