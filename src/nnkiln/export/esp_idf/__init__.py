"""An ESP-IDF component: tuned code for the RISC-V chips, and portable C for the Xtensa ones."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nnkiln.export.exporter import Files, Product
from nnkiln.export.packaging import VERSION, Package, chosen_by_macros, within

_TAKEN = re.compile(
    r"""main|esp_\w+|espcoredump|esptool_py|app_trace|app_update|bootloader(_support)?|bt|cmock
    |console|cxx|driver|efuse|fatfs|freertos|hal|heap|http_parser|idf_test|ieee802154|json|linux
    |log|lwip|mbedtls|mqtt|nvs_flash|nvs_sec_provider|openthread|partition_table|perfmon|protocomm
    |pthread|riscv|rt|sdmmc|soc|spi_flash|spiffs|tcp_transport|touch_element|ulp|unity|usb|vfs
    |wear_levelling|wifi_provisioning|wpa_supplicant|xtensa""",
    re.VERBOSE | re.IGNORECASE,
)
"""A project's component silently takes the place of ESP-IDF's own of the same name."""


def write(products: Sequence[Product]) -> Files:
    product, files = products[-1], chosen_by_macros(products)
    context = {"version": VERSION, "sources": [file for file in files if file.endswith(".c")]}
    return Files(
        others=within(product.name, files),
        editable={
            f"{product.name}/{file}": product.render(__name__, file, **context)
            for file in ("CMakeLists.txt", "idf_component.yml")
        },
    )


def _name_fault(name: str) -> str | None:
    return "is kept for a component of ESP-IDF's own" if _TAKEN.fullmatch(name) else None


PACKAGE = Package(write, ("rv32imc", "portable"), ("riscv32",), _name_fault, 64)
