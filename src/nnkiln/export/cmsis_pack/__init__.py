"""A CMSIS-Pack, whose conditions pick the code for the project's core and compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkiln.export.exporter import Files, Product
from nnkiln.export.fitting import runs_on
from nnkiln.export.packaging import (
    CORTEX_M,
    VERSION,
    Package,
    needs_helium_floats,
    split_common,
    within,
    zipped,
)
from nnkiln.targets import find_target

_Device = dict[str, str]


def _devices(cores: str, **features: str) -> list[_Device]:
    return [{"Dcore": core, **features} for core in cores.split()]


_MAINLINE = "Cortex-M33 Cortex-M35P Star-MC1 ARMV8MML"
_MAY_HAVE_HELIUM = "Cortex-M52 Cortex-M55 Cortex-M85 ARMV81MML"
_DEVICES = {
    "cortex-m55": _devices(_MAY_HAVE_HELIUM, Dmve="FP_MVE")
    + _devices(_MAY_HAVE_HELIUM, Dmve="MVE"),
    "cortex-m33": _devices(_MAINLINE, Ddsp="DSP") + _devices(_MAY_HAVE_HELIUM, Dmve="NO_MVE"),
    "cortex-m7": _devices("Cortex-M7"),
    "cortex-m4": _devices("Cortex-M4"),
    "cortex-m3": _devices("Cortex-M3 SC300") + _devices(_MAINLINE, Ddsp="NO_DSP"),
    "cortex-m0": _devices("Cortex-M0 Cortex-M0+ Cortex-M1 Cortex-M23 SC000 ARMV8MBL"),
}
"""No device is in two lists. Each entry names a core, as a device need not state other features."""

_CATEGORIES = {"c": "sourceC", "h": "header"}


def write(products: Sequence[Product]) -> Files:
    product, name = products[-1], products[-1].name
    common, by_target = split_common(products)
    files = within("common", common)
    for target, own in by_target.items():
        files |= within(target, own)
    devices: dict[str, list[_Device]] = {}
    for target, device in _assignments(products):
        devices.setdefault(target, []).append(device)
    # The tools put the folder of each header on the include path, so nested ones are left unlisted.
    listed = [
        (path, _CATEGORIES.get(path.rpartition(".")[2], "other"), path.partition("/")[0])
        for path in files
        if path.count("/") == 1
    ]
    context = {"version": VERSION, "devices": devices, "targets": by_target, "listed": listed}
    files[f"nnkiln.{name}.pdsc"] = product.render(__name__, "pack.pdsc", **context)
    return Files(others=within(name, files) | {f"nnkiln.{name}.{VERSION}.pack": zipped(files)})


def _assignments(products: Sequence[Product]) -> Iterator[tuple[str, _Device]]:
    """Each device gets the code for its own core, or else the first that it runs."""
    tuned = [product for product in products if product.program.target.arm]
    for core, devices in _DEVICES.items():
        for device in devices:
            fitting = [
                product.program.target.name
                for product in tuned
                if runs_on(product.program.target, find_target(core))
                and not (device.get("Dmve") == "MVE" and needs_helium_floats(product))
            ]
            if fitting:
                yield core if core in fitting else fitting[0], device


def _name_fault(name: str) -> str | None:
    return "is shorter than the 3 characters that a pack's component needs" * (len(name) < 3)


PACKAGE = Package(write, (*CORTEX_M, "portable"), ("thumb",), _name_fault, 32)
