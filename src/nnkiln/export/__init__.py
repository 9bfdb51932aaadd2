"""Write a program for the ecosystem that will build it: a folder and a line below for each."""

from __future__ import annotations

from nnkiln.export import (
    agent,
    arduino,
    cmake,
    cmsis_pack,
    esp_idf,
    fastrpc,
    jobs,
    library,
    ll_aton,
    self_test,
    storage,
    tflm,
    tidl,
    zephyr,
)
from nnkiln.export.exporter import Exporter, Product
from nnkiln.support.options import Extras, Options

EXPORTERS = (
    Exporter(jobs.write, lambda o, _: bool(o.npu_pools)),
    Exporter(storage.write, lambda o, _: bool(o.board) or o.compat == "ll_aton"),
    Exporter(self_test.write, lambda o, _: o.self_test),
    Exporter(ll_aton.write, lambda o, _: o.compat == "ll_aton", ll_aton.prepare),
    Exporter(tflm.write, lambda o, _: o.compat == "tflm", tflm.prepare),
    Exporter(tidl.write, lambda o, _: o.grouped),
    Exporter(library.write, lambda _, x: x.lib),
    Exporter(agent.write, lambda _, x: x.agent),
    Exporter(fastrpc.write, lambda _, x: x.fastrpc),
    Exporter(cmake.write, lambda _, x: x.project),
    Exporter(zephyr.write, lambda _, x: x.project),
)
"""In order: each sees the sources that those before it wrote."""

PACKAGES = {
    "arduino": arduino.PACKAGE,
    "esp-idf": esp_idf.PACKAGE,
    "cmsis-pack": cmsis_pack.PACKAGE,
}


def prepare(options: Options) -> Options:
    """Add what the exporters that these options choose need of the compiler."""
    for exporter in EXPORTERS:
        if exporter.wanted(options, Extras()):
            options = exporter.prepare(options)
    return options


def export(product: Product) -> Product:
    """Run the exporters that the product's options and extras choose, and that have not yet run."""
    for exporter in EXPORTERS:
        if exporter.wanted(product.options, product.extras) and exporter not in product.exporters:
            product = product.after(exporter)
    return product
