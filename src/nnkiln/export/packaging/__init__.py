"""What the packages share: one model's code for several cores, of which a build takes one."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nnkiln.export.exporter import Files, Product
from nnkiln.support.errors import InputError
from nnkiln.support.names import suggest_name

VERSION = "1.0.0"
"""Every manifest must have one, and a model has none."""

_M_PROFILE = "defined(__GNUC__) && defined(__ARMEL__) && __ARM_ARCH_PROFILE == 'M'"
_HELIUM_FLOATS = "__ARM_FEATURE_MVE & 2"
_MACROS = {
    "cortex-m55": "defined(__ARM_FEATURE_MVE)",
    "cortex-m33": "defined(__ARM_FEATURE_DSP) && __ARM_ARCH >= 8",
    # Only double precision tells an M7 from an M4, and each runs the other's code.
    "cortex-m7": "defined(__ARM_FEATURE_DSP) && defined(__ARM_FP) && (__ARM_FP & 8)",
    "cortex-m4": "defined(__ARM_FEATURE_DSP)",
    "cortex-m3": "defined(__thumb2__)",
    "cortex-m0": "defined(__thumb__)",
    "rv32imc": "defined(__GNUC__) && defined(__riscv_mul) && __riscv_xlen == 32"
    " && !defined(__riscv_32e)",
}
"""How the preprocessor knows each core, once it has ruled out those before it."""

CORTEX_M = tuple(name for name in _MACROS if name.startswith("cortex-m"))


@dataclass(frozen=True)
class Package:
    write: Callable[[Sequence[Product]], Files]
    """From the model as built for each core. These files take the place of the usual ones."""
    targets: tuple[str, ...]
    """Those that it holds when the user names none, with `portable` last."""
    architectures: tuple[str, ...]
    """Of the microcontrollers that the ecosystem builds for."""
    name_fault: Callable[[str], str | None]
    longest_name: int

    def check_name(self, name: str) -> None:
        if reason := self._fault(name):
            tries = (name[: self.longest_name], f"model_{name}"[: self.longest_name])
            better = next(each for each in map(suggest_name, tries) if not self._fault(each))
            raise InputError(f"the name {name!r} {reason}", f"Try --name {better}.")

    def _fault(self, name: str) -> str | None:
        if len(name) > self.longest_name:
            return f"is longer than the {self.longest_name} characters that this package allows"
        return self.name_fault(name)


def contents(product: Product) -> dict[str, str | bytes]:
    """The folder `pipeline` is left out: it spreads layer groups over a system's threads."""
    files = {**product.files.sources, **product.files.others}
    return {file: each for file, each in files.items() if not file.startswith("pipeline/")}


def split_common(
    products: Sequence[Product],
) -> tuple[dict[str, str | bytes], dict[str, dict[str, str | bytes]]]:
    """The files that are the same for every core, and the others by target."""
    each = {product.program.target.name: contents(product) for product in products}
    common = {
        file: content
        for file, content in contents(products[0]).items()
        if all(files.get(file) == content for files in each.values())
    }
    return common, {
        target: {file: content for file, content in files.items() if file not in common}
        for target, files in each.items()
    }


def needs_helium_floats(product: Product) -> bool:
    return any(_HELIUM_FLOATS in text for text in product.program.files.values())


def chosen_by_macros(products: Sequence[Product]) -> dict[str, str | bytes]:
    """The usual files, of which each that differs by core includes that core's own.

    Those end in `.inc`, since Arduino compiles every `.c` in a library.
    """
    files, by_target = split_common(products)
    choices: dict[str, list[tuple[str | None, str]]] = {}
    for product in products:
        target = product.program.target.name
        for file, content in by_target[target].items():
            path = f"{target}/{file}" + ".inc" * file.endswith(".c")
            files[path] = content
            if file.endswith((".c", ".h")):
                choices.setdefault(file, []).append((_test(product), path))
    for file, paths in choices.items():
        files[file] = products[0].render(__name__, "choice.h", choices=paths)
    return files


def _test(product: Product) -> str | None:
    target = product.program.target.name
    if target not in CORTEX_M:
        return _MACROS.get(target)
    floats = f" && ({_HELIUM_FLOATS})" * needs_helium_floats(product)
    return f"{_M_PROFILE} && \\\n    {_MACROS[target]}{floats}"


def within(folder: str, files: Mapping[str, str | bytes]) -> dict[str, str | bytes]:
    return {f"{folder}/{file}": content for file, content in files.items()}


def zipped(files: Mapping[str, str | bytes]) -> bytes:
    """The same bytes on every day and system."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for file, content in sorted(files.items()):
            entry = zipfile.ZipInfo(file)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # Unix, a plain file.
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()
