"""The flags for the options that `support/options.py` declares, and their headings in `--help`."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from nnkiln.support.declarations import Declaration, declarations
from nnkiln.support.errors import InputError
from nnkiln.support.options import HEADINGS, Options


def parameters(options: type) -> list[inspect.Parameter]:
    """What Typer would read from a command that took each of these options."""
    return [
        inspect.Parameter(
            each.keyword,
            inspect.Parameter.KEYWORD_ONLY,
            default=each.default if _shows_default(each) else None,
            annotation=_annotation(each),
        )
        for each in declarations(options).values()
    ]


def keywords(options: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """From the flags' values to the keywords of the Python API."""
    found = {}
    for keyword, each in declarations(options).items():
        given = arguments[keyword]
        found[keyword] = each.collect(given or [], each.flag) if each.collect else given
    return found


def _shows_default(declared: Declaration) -> bool:
    return not (declared.metavar or declared.default is None)


def _annotation(declared: Declaration) -> Any:
    kind = list[str] if declared.collect else str if declared.read else declared.kind
    details = typer.Option(
        *declared.flags,
        metavar=declared.metavar,
        help=declared.help,
        rich_help_panel=declared.heading,
    )
    return Annotated[kind if _shows_default(declared) else kind | None, details]


Npu = Annotated[str | None, typer.Option(metavar="NAME", help=declarations(Options)["npu"].help)]


def only_one(flag: str, values: Iterable[str], *advice: str) -> None:
    if len(distinct := dict.fromkeys(values)) > 1:
        listed = " and ".join(distinct)
        raise InputError(f"this command takes one {flag}, and was given {listed}", *advice)


class Command(TyperCommand):
    """Lists options under their headings in plain help too, which Typer does only with Rich."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse two values for an option that takes one, where Typer would keep the last."""
        parser = self.make_parser(ctx)
        single = [
            each
            for each in self.get_params(ctx)
            if isinstance(each, TyperOption) and not (each.multiple or each.is_flag)
        ]
        for each in single:
            parser.add_option(obj=each, opts=each.opts, dest=each.name, action="append")
        given, _, _ = parser.parse_args(list(args))
        for each in single:
            only_one(each.opts[0], given.get(each.name or "", ()))
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                usual = f"{each.param_type_name.title()}s"
                sections[getattr(each, "rich_help_panel", None) or usual].append(record)
        for heading in sorted(sections, key=("Arguments", "Options", *HEADINGS).index):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])
