"""The options that say how to read a model."""

from pathlib import Path
from typing import Annotated

import typer

import nnkiln
from nnkiln.support.errors import InputError

ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="A .tflite, .onnx, frozen .pb or .prototxt file, or a TIDL network or configuration.",
    ),
]


def load_model(
    model: ModelPath,
    parameters: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The weights of a TIDL or Caffe network."),
    ] = None,
    channel_order: Annotated[
        str | None,
        typer.Option(
            metavar="rgb|bgr", help="The order of a picture's colours. Caffe and TIDL take bgr."
        ),
    ] = None,
    input_shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]SHAPE",
            help="Set an input's dynamic dimensions, as in 1,17,19,3. Repeat it for each input.",
        ),
    ] = None,
    cut_inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="TENSORS", help="Start from these tensors: names, with commas."),
    ] = None,
    cut_outputs: Annotated[
        list[str] | None,
        typer.Option(metavar="TENSORS", help="End at these tensors: names, with commas."),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OUTPUT=INPUT",
            help="Keep an output in the arena, as an input of the next run. Repeat it for several.",
        ),
    ] = None,
    fix_input: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Make an input a constant, as in sr=16000. Repeat it for several.",
        ),
    ] = None,
    custom_op: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Call your own C for this custom operator. See the header."
        ),
    ] = None,
    front_end: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Compute the model's features from int16 sound, as this file says."
        ),
    ] = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Resample WAV files to the model's rate.")
    ] = None,
) -> "nnkiln.Model":
    return nnkiln.load(
        model,
        parameters=parameters,
        channel_order=channel_order,
        input_shape=_split_shapes(input_shape or []),
        cut_inputs=cut_inputs or (),
        cut_outputs=cut_outputs or (),
        custom_ops=custom_op or (),
        state=_split_state(state or []),
        fix_input=_split_values(fix_input or []),
        front_end=front_end,
        sample_rate=sample_rate,
    )


def _split_state(texts: list[str]) -> dict[str, str]:
    pairs = {output: name for output, _, name in (text.partition("=") for text in texts)}
    if not all((*pairs, *pairs.values())) or len(pairs) < len(texts):
        raise InputError(
            "each --state needs its own output and an input",
            "Write it as --state OUTPUT=INPUT. `nnkiln inspect` lists the names.",
        )
    return pairs


def _split_values(texts: list[str]) -> dict[str, str]:
    values = {name: value for name, _, value in (text.rpartition("=") for text in texts)}
    if "" in values or len(values) < len(texts):
        raise InputError(
            "each --fix-input needs its own input's name",
            "Write it as --fix-input NAME=VALUE. `nnkiln inspect` lists the names.",
        )
    return values


def _split_shapes(texts: list[str]) -> str | dict[str, str]:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    shapes = {name: lengths for name, _, lengths in (text.rpartition("=") for text in texts)}
    if "" in shapes or len(shapes) < len(texts):
        raise InputError(
            "each --input-shape needs its own input's name",
            "For example: --input-shape image=1,17,19,3 --input-shape sizes=1,2",
        )
    return shapes
