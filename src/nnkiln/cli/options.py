"""Decorators that give a command the shared options, and pass it what they make."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, cast, get_args

import typer

import nnkiln
from nnkiln.cli.build_options import keywords, only_one, parameters
from nnkiln.cli.load_options import load_model
from nnkiln.cli.output import note, working
from nnkiln.support.options import HARDWARE, READING, Extras, Options

Builders = dict[str, Callable[..., "nnkiln.Build"]]
"""By target or board. Keyword arguments replace the command's own options."""

_Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        metavar="TARGET",
        help="See `nnkiln targets`. By default the board's, or host.",
        rich_help_panel=HARDWARE,
    ),
]
_TARGET = inspect.Parameter(
    "target", inspect.Parameter.KEYWORD_ONLY, annotation=_Targets, default=None
)


def only_target(names: list[str]) -> str:
    only_one("--target", names, "Only `nnkiln profile` sets several side by side.")
    return names[0]


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading, and pass it the model as its first argument."""
    return _preceded(command, [])


def maybe_reading(command: Callable[..., None]) -> Callable[..., None]:
    """As `reading`, but the model may be left out, and is then None."""
    _, *own = inspect.signature(command).parameters
    with_model = reading(command)
    path, *others = inspect.signature(with_model).parameters.values()

    @functools.wraps(command)
    def either(**arguments: Any) -> None:
        if arguments[path.name] is None:
            command(None, **{name: arguments[name] for name in own})
        else:
            with_model(**arguments)

    kind, details = get_args(path.annotation)
    details = copy.copy(details)
    details.metavar = f"[{details.metavar}]"
    optional = path.replace(annotation=Annotated[kind | None, details], default=None)
    return _taking(either, [optional, *others])


def compiling(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and pass it the resulting build as its first argument."""

    @functools.wraps(command)
    def with_build(builders: Builders, **arguments: Any) -> None:
        command(builders[only_target(list(builders))](), **arguments)

    return _preceded(with_build, [_TARGET, *parameters(Options)])


def comparing(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and pass it a way to make each build to compare."""
    shared = [_repeatable(each) if each.name == "board" else each for each in parameters(Options)]
    return _preceded(command, [_TARGET, *shared])


def _repeatable(option: inspect.Parameter) -> inspect.Parameter:
    return option.replace(annotation=Annotated[list[str] | None, get_args(option.annotation)[1]])


def saving(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Build.save`, and pass it their keywords as `extras`."""
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "extras"]
    added = parameters(Extras)

    @functools.wraps(command)
    def with_extras(*subject: Any, **arguments: Any) -> None:
        given = {each.name: arguments.pop(each.name) for each in added}
        command(*subject, extras=keywords(Extras, given), **arguments)

    return _taking(with_extras, [*own, *added])


def listing(heading: str, names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Put some of a command's own options under a heading of `--help`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(command).parameters.values()
        return _taking(command, [_under(heading, p) if p.name in names.split() else p for p in own])

    return decorate


def _under(heading: str, option: inspect.Parameter) -> inspect.Parameter:
    kind, details = get_args(option.annotation)
    details = copy.copy(details)
    details.rich_help_panel = heading
    return option.replace(annotation=Annotated[kind, details])


def _builders(model: "nnkiln.Model", target: list[str] | None, **options: Any) -> Builders:
    from nnkiln.targets import find_target

    boards = options["board"] if isinstance(options["board"], list) else [options["board"]]
    given = keywords(Options, options | {"board": next(iter(boards), None)})

    def make(**changes: Any) -> "nnkiln.Build":
        with working():
            build = nnkiln.compile(changes.pop("model", model), **given | changes)
        for notice in build.model.notices[len(model.notices) :]:
            note(notice)
        return build

    names = [find_target(each).name for each in target or ()]
    builders: Builders = {name: functools.partial(make, target=name) for name in names}
    builders = builders or {"": make}
    if len(set(boards)) < 2:
        return builders
    return {
        f"{name} on {board}" if name else board: functools.partial(builder, board=board)
        for board in boards
        for name, builder in builders.items()
    }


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

    reading = [_under(READING, each) for each in loading[1:]]
    return _taking(with_subject, [loading[0], *own, *building, *reading])


def _taking(
    command: Callable[..., None], wanted: Sequence[inspect.Parameter]
) -> Callable[..., None]:
    """Make Typer see these as the command's parameters."""
    named = [each.replace(kind=each.KEYWORD_ONLY) for each in wanted]
    cast(Any, command).__signature__ = inspect.Signature(named)
    command.__annotations__ = {each.name: each.annotation for each in named}
    return command
