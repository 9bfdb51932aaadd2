"""Which target's code runs on a core that has no target of its own name."""

import re

_RELATIVES = {
    # Armv8-M Baseline, as in the M23, lacks most of the M3's Thumb-2.
    r"m(0|0\+|0p|0plus|1|23)|sc000|v6s?m|v8mbase(line)?|rp2040": "cortex-m0",
    r"m3|m33\+?nodsp|sc300|v7m": "cortex-m3",
    r"m4f?|v7em": "cortex-m4",
    r"m7f?": "cortex-m7",
    r"m33f?|m35p|starmc1|v8mmain(line)?|rp235\d": "cortex-m33",
    r"m5[25]|starmc2|v81mmain(line)?": "cortex-m55",
    r"m85": "cortex-m85",
    # The kernels need the dot product, which came with Armv8.2-A.
    r"a(55|65|7[5-8]|[357]\d\d)[a-z]*|x(\d|9\d\d)|neoverse\w*|applem\d|arm64|v9a": "aarch64",
    r"[ar]\d\d?f?|v[78][ar]|arm(7|9|11)\w*|(hexagon)?v(5\d?|6[0-2])": "portable",
    r"rv32(g|im)[a-z]*?c\w*|riscv32|esp32[chp]\d+|hazard3": "rv32imc",
    r"rv(32|64)\w*|riscv64|esp(32|32s\d|8266)|(xtensa)?lx\d+|hifi([235]\w*|mini)": "portable",
    r"(tms320)?(c2000|[cf]28\w*)": "c28x",
    r"(tms320)?c66\w*": "c66x",
    r"(tms320)?c(29|6[247]|7)\w*\+?|mips\w*|pic32m\w*|powerpc|tricore": "portable",
    r"(hexagon)?v(6[5-9]|[78]\d)|hvx": "hexagon-v65",
    r"x86(64)?|amd64|x64|native": "host",
}


def target_for_core(name: str) -> str | None:
    """The fastest target that uses no instruction which this core or architecture lacks."""
    bare = re.sub(r"^(arm(?=cortex|v))?(cortex)?", "", re.sub(r"[\s._-]", "", name.lower()))
    return next((found for cores, found in _RELATIVES.items() if re.fullmatch(cores, bare)), None)
