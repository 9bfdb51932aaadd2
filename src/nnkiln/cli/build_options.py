"""The flags for the options that `support/options.py` declares, and their headings in `--help`."""

import inspect
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from nnkiln.support.declarations import Declaration, declarations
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


class Command(TyperCommand):
    """Lists options under their headings in plain help too, which Typer does only with Rich."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                usual = f"{each.param_type_name.title()}s"
                sections[getattr(each, "rich_help_panel", None) or usual].append(record)
        for heading in sorted(sections, key=("Arguments", "Options", *HEADINGS).index):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])
