"""What the readers of all formats share: folding as they go, and the errors that they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from nnkiln.formats.limits import FOLDED_ELEMENTS, MAX_FOLDED_ELEMENTS, LimitError, check_limit
from nnkiln.ir import Node, Tensor
from nnkiln.ir.ops.folding import effort, fold
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

AGAIN = "Download or export the model again."


class FourBitTensor(Tensor):
    """Values that the file packs two to a byte. Its data is unpacked to 8 bits."""


class UnsupportedError(Exception):
    """The file is sound, but asks for something that is not implemented.

    The message completes an operator's name: "CONV_2D" "with computed weights".
    """


class Folding:
    """Computes constants while a file is read, up to a limit for the whole file."""

    def __init__(self) -> None:
        self._elements = 0

    def spend(self, elements: int) -> None:
        self._elements += elements
        check_limit(self._elements, MAX_FOLDED_ELEMENTS, "computed constants")
        FOLDED_ELEMENTS.check(self._elements, "computed constants")

    def add(self, node: Node, nodes: list[Node]) -> tuple[Tensor, ...]:
        """Give the node's outputs: constants if it can be computed now. Otherwise append it."""
        constants = fold(node)
        if constants is None:
            nodes.append(node)
            return node.outputs
        self.spend(sum(tensor.size for tensor in constants) + int(effort(node)) // 8)
        return constants


def resolve_axis(axis: int, rank: int) -> int:
    """Count a negative axis from the end."""
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank} dimensions")
    return axis % rank


@contextmanager
def explaining(source: str) -> Iterator[None]:
    """Turn a LimitError, or a ValueError that says how a file is damaged, into an InputError."""
    try:
        yield
    except LimitError as error:
        raise InputError(f"{source} is too large", f"It has {error}.") from None
    except ValueError as error:
        cause = str(error)
        raise InputError(
            f"{source} is truncated or damaged", f"{cause[:1].upper()}{cause[1:]}.", AGAIN
        ) from None


def layer_label(position: int, name: str) -> str:
    return f"{position} ({quoted(name)})" if name else str(position)


def invalid_layer(source: str, layer: str, error: Exception, reshaped: bool) -> InputError:
    """If the input was `reshaped`, the file may be sound."""
    cause = f"Layer {layer}: {error}."
    if reshaped:
        summary = f"{source} does not work with this input shape"
        return InputError(summary, cause, "Choose another with --input-shape.")
    return InputError(f"{source} is not a valid model", cause, AGAIN)


def unsupported_layers(
    source: str, found: Mapping[str, Sequence[int]], label: Callable[[int], str], *advice: str
) -> InputError:
    """`found` has the layers' positions, by what it is about them that is not supported."""

    def listed(positions: Sequence[int]) -> str:
        labels = [*map(label, positions[:3]), *map(str, positions[3:100])]
        more = f" and {len(positions) - len(labels)} more" if len(positions) > len(labels) else ""
        return f"layer{'s' * (len(positions) > 1)} {', '.join(labels)}{more}"

    return InputError(
        f"{source} has layers that are not supported",
        *(f"{what}: {listed(positions)}" for what, positions in found.items()),
        "Export the model without them, or compile part of it with --cut-outputs.",
        *advice,
    )
