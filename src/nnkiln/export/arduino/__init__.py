"""An Arduino library, as a folder and a zip. PlatformIO reads it too."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from nnkiln.export import self_test, storage
from nnkiln.export.exporter import Files, Product
from nnkiln.export.packaging import CORTEX_M, VERSION, Package, chosen_by_macros, within, zipped


def write(products: Sequence[Product]) -> Files:
    product, name = products[-1], products[-1].name
    tflm = product.options.compat == "tflm"
    sources = chosen_by_macros([_with_what_the_sketch_calls(each) for each in products])
    if tflm:
        sources["nnkiln_tflm_serial.cpp"] = product.render(__name__, "serial.cpp")
    sentence = f"The neural network {name}, compiled to C by nnkiln."
    manifest = {"name": name, "version": VERSION, "description": sentence}
    platformio = json.dumps(manifest | {"build": {"flags": ["-O2"]}}, indent=2) + "\n"
    fixed = within(name, {"library.json": platformio, **within("src", sources)})
    context = {"version": VERSION, "sentence": sentence, "tflm": tflm}
    editable = {
        f"{name}/library.properties": product.render(__name__, "library.properties", **context),
        f"{name}/examples/SelfTest/SelfTest.ino": product.render(__name__, "SelfTest.ino"),
    }
    return Files(others=fixed | {f"{name}.zip": zipped({**fixed, **editable})}, editable=editable)


def _with_what_the_sketch_calls(product: Product) -> Product:
    files = storage.write(product) | product.files
    if not product.options.self_test:
        files |= self_test.write(product)
    return replace(product, files=files)


def _name_fault(name: str) -> str | None:
    if name.lower().startswith("arduino"):
        return "starts with Arduino, which is kept for Arduino's own libraries"
    if name.lower() in ("tensorflowlite", "print", "stream", "spi", "wire", "mbed"):
        return f"would hide the header {name}.h that sketches use"
    return None


PACKAGE = Package(write, (*CORTEX_M, "rv32imc", "portable"), ("thumb", "riscv32"), _name_fault, 63)
