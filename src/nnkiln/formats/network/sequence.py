"""Import a list of layers that read and write named tensors, as Caffe and TIDL store a model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.formats.limits import LimitError, check_shape
from nnkiln.formats.network.graphs import finish
from nnkiln.formats.network.nodes import Network
from nnkiln.formats.network.values import Value, placeholder
from nnkiln.formats.reading import UnsupportedError, invalid_layer, layer_label, unsupported_layers
from nnkiln.formats.selection import Selection, find_names, idle_cut
from nnkiln.ir import Graph, Shape, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted


@dataclass(frozen=True)
class Entry:
    """One layer. It may write a name that it reads, which from then on means its result."""

    position: int
    name: str
    kind: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    compute: Callable[[Sequence[Value]], Sequence[Value]]
    obstacle: str | None = None
    """Why it is not supported, if that is known without its inputs. It may be empty."""


class EntryError(InputError):
    """A layer does not suit its inputs. The reason is its `__cause__`."""


def import_sequence(
    entries: Sequence[Entry],
    inputs: Sequence[Tensor],
    outputs: Sequence[str],
    source: str,
    selection: Selection,
) -> Graph:
    """The `inputs` have their chosen shapes already. Only what the outputs need must be sound."""
    walk = Walk(entries, inputs, outputs, source, selection)
    results = [(name, value) for name, value in walk.compute() if value.data is None]
    if not results:
        raise InputError(
            f"{source} has no output that depends on an input",
            "Name the outputs with --cut-outputs.",
        )
    return finish(walk.network, walk.inputs, results)


def chosen_shapes(inputs: Sequence[str], selection: Selection, source: str) -> dict[str, Shape]:
    """By name, for the model's own inputs and for those that a cut makes."""
    cut = [name.strip() for item in selection.cut_inputs for name in item.split(",")]
    names = cut if cut and None in selection.input_shapes else [*dict.fromkeys([*inputs, *cut])]
    return {names[n]: shape for n, shape in selection.shapes_by_position(names, source).items()}


class Walk:
    def __init__(
        self,
        entries: Sequence[Entry],
        inputs: Sequence[Tensor],
        outputs: Sequence[str],
        source: str,
        selection: Selection,
    ) -> None:
        self.network, self._entries, self._source = Network(), entries, source
        self._writers = {tensor.name: -1 for tensor in inputs}
        for index, entry in enumerate(entries):
            for name in entry.reads:
                if name not in self._writers:
                    cause = ValueError(f"it reads {quoted(name)}, which no earlier layer writes")
                    raise invalid_layer(source, _label(entry), cause, False)
            self._writers |= dict.fromkeys(entry.writes, index)
        known = [*self._writers]
        self._cut, ends = (
            [known[n] for n in find_names(given, known, "tensor", source)]
            for given in (selection.cut_inputs, selection.cut_outputs)
        )
        self._outputs = ends or outputs
        self._shapes = chosen_shapes([tensor.name for tensor in inputs], selection, source)
        self._needed, wanted = self._trace()
        for tensor in inputs:
            check_shape(tensor.shape, f"input {quoted(tensor.name)}")
        self._values = {tensor.name: Value.of(self.network, tensor) for tensor in inputs}
        self.inputs = [value for name, value in self._values.items() if name in wanted]

    def compute(self) -> list[tuple[str, Value]]:
        unsupported: dict[str, list[int]] = {}
        last = max(self._needed, default=-1)
        for index, entry in enumerate(self._entries[: last + 1]):
            results: Sequence[Value] = ()
            try:
                results = self._import(entry)
            except UnsupportedError as error:
                kind = entry.kind if entry.kind.replace(" ", "").isalnum() else quoted(entry.kind)
                if index in self._needed:
                    unsupported.setdefault(f"{kind[:60]} {error}".strip(), []).append(index)
            except LimitError:
                raise
            except ValueError as error:
                if index in self._needed:
                    found = invalid_layer(self._source, _label(entry), error, bool(self._shapes))
                    raise EntryError(found.summary, *found.details) from error
            for name in entry.writes:
                self._values.pop(name, None)
            self._values |= zip(entry.writes, results, strict=False)
            for name in self._cut:
                if self._writers[name] == index:
                    self._start_from(name)
        if unsupported:
            labels = {entry.position: _label(entry) for entry in self._entries}
            found_at = {k: [self._entries[n].position for n in v] for k, v in unsupported.items()}
            raise unsupported_layers(self._source, found_at, labels.__getitem__)
        return [(name, self._values[name]) for name in self._outputs if name in self._values]

    def _trace(self) -> tuple[Collection[int], Collection[str]]:
        """The entries that the outputs need, and the model's inputs that those read."""
        needed, wanted = set(), set(self._outputs)
        cuts: Mapping[str, int] = {name: self._writers[name] for name in self._cut}
        reached = set()
        for index, entry in reversed([*enumerate(self._entries)]):
            written = wanted.intersection(entry.writes)
            wanted -= written
            reached |= {name for name in written if cuts.get(name) == index}
            if any(cuts.get(name) != index for name in written):
                needed.add(index)
                wanted.update(entry.reads)
        for name in self._cut:
            if name not in reached | wanted:
                raise idle_cut(self._source, name)
        return needed, wanted

    def _import(self, entry: Entry) -> Sequence[Value]:
        """Nothing comes of a layer that reads what an unsupported one writes."""
        if entry.obstacle is not None:
            raise UnsupportedError(entry.obstacle)
        if any(name not in self._values for name in entry.reads):
            return ()
        self.network.position, self.network.name = entry.position, (*entry.writes, entry.name)[0]
        with np.errstate(all="ignore"):
            results = entry.compute([self._values[name] for name in entry.reads])
        if len(results) != len(entry.writes):
            raise ValueError(f"it gives {len(results)} output(s), and names {len(entry.writes)}")
        return results

    def _start_from(self, name: str) -> None:
        found = self._values.get(name)
        shape = self._shapes.get(name) or (found.shape if found else None)
        if shape is None:
            raise InputError(
                f"the shape of {quoted(name)} in {self._source} is not known",
                f"Give its lengths, as in --input-shape {name}=1,64,28,28.",
            )
        check_shape(shape, f"input {quoted(name)}")
        dtype = found.dtype if found else np.dtype(np.float32)
        self._values[name] = placeholder(self.network, name, shape, dtype)
        self.inputs.append(self._values[name])


def _label(entry: Entry) -> str:
    return layer_label(entry.position, entry.name)
