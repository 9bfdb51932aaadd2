import pytest

from nnkiln import InputError
from nnkiln.targets import find_target


def test_names_are_found_in_either_case():
    assert find_target(" Cortex-M4").name == "cortex-m4"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("cortex_m4", "cortex-m4"),
        ("cortexm33", "cortex-m33"),
        ("m7", "cortex-m7"),
        ("hots", "host"),
    ],
)
def test_an_unknown_target_suggests_the_nearest(typed, meant):
    with pytest.raises(InputError, match=rf"Did you mean {meant}\?"):
        find_target(typed)


RUNS_ON = {
    "cortex-m0": "cortex-m23 cortex-m0+ cortex-m0plus Cortex-M1 sc000 armv6-m armv8-m.base",
    "cortex-m3": "sc300 armv7-m cortex-m33+nodsp",
    "cortex-m4": "cortex-m4f armv7e-m",
    "cortex-m33": "cortex-m35p star-mc1",
    "cortex-m55": "cortex-m52 armv8.1-m.main",
    "aarch64": "cortex-a55 cortex-a76 cortex-a510 cortex-x1 neoverse-n1",
    "rv32imc": "rv32imac rv32imafc rv32gc esp32-c3",
    "c28x": "c2000 tms320f28379d",
    "hexagon-v65": "hexagon-v68 hexagon-v73",
    "portable": "cortex-a7 cortex-a53 cortex-a72 cortex-r5 cortex-r52 rv32i rv32ec rv32im rv64gc"
    " esp32-s3 hifi5 hifi3 c29x c674x hexagon-v60",
}


@pytest.mark.parametrize("target", RUNS_ON)
def test_another_core_is_offered_a_target_whose_instructions_it_has(target):
    for core in RUNS_ON[target].split():
        with pytest.raises(InputError, match=rf"Did you mean {target}\?"):
            find_target(core)
