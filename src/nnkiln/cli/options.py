"""Decorators that give a command the shared options, and pass it what they make."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, cast

import typer

import nnkiln
from nnkiln.cli.build_options import build_model
from nnkiln.cli.load_options import load_model
from nnkiln.cli.output import note, working
from nnkiln.support.errors import InputError

Builders = dict[str, Callable[..., "nnkiln.Build"]]
"""By target. Keyword arguments replace the command's own options."""

_Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        metavar="TARGET",
        help="See `nnkiln targets`. By default the board's, or host.",
    ),
]


def only_target(names: list[str]) -> str:
    if len(names) > 1:
        raise InputError(
            f"this command takes one --target, and was given {' and '.join(names)}",
            "Only `nnkiln profile` sets several side by side.",
        )
    return names[0]


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading, and pass it the model as its first argument."""
    return _preceded(command, [])


def compiling(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and pass it the resulting build as its first argument."""

    @functools.wraps(command)
    def with_build(builders: Builders, **arguments: Any) -> None:
        command(builders[only_target(list(builders))](), **arguments)

    return comparing(with_build)


def comparing(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and pass it a way to make each target's build."""
    _, target, *options = inspect.signature(build_model).parameters.values()
    return _preceded(command, [target.replace(annotation=_Targets, default=None), *options])


def _builders(model: "nnkiln.Model", target: list[str] | None, **options: Any) -> Builders:
    from nnkiln.targets import find_target

    def make(**changes: Any) -> "nnkiln.Build":
        with working():
            build = build_model(changes.pop("model", model), **options | changes)
        for notice in build.model.notices[len(model.notices) :]:
            note(notice)
        return build

    names = [find_target(each).name for each in target or ()]
    return {name: functools.partial(make, target=name) for name in names} or {"": make}


def _preceded(
    command: Callable[..., None], building: list[inspect.Parameter]
) -> Callable[..., None]:
    loading = list(inspect.signature(load_model).parameters.values())
    _, *wanted = inspect.signature(command).parameters.values()
    own = [each for each in wanted if each.name not in (option.name for option in building)]

    @functools.wraps(command)
    def with_subject(**arguments: Any) -> None:
        with working():
            model = load_model(**{each.name: arguments.pop(each.name) for each in loading})
        for notice in model.notices:
            note(notice)
        options = {each.name: arguments[each.name] for each in building}
        arguments = {each.name: arguments[each.name] for each in wanted}
        command(_builders(model, **options) if building else model, **arguments)

    ordered = (loading[0], *building[:1], *own, *building[1:], *loading[1:])
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in ordered]
    cast(Any, with_subject).__signature__ = inspect.Signature(parameters)
    with_subject.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_subject
