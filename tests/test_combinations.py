"""Options that were each tested alone also hold together, on any target and any type of edge."""

import numpy as np
import pytest

import nnkiln
from tests.execute.toolchains.installed import runnable
from tests.support.compiled import assert_close_enough, load_built
from tests.support.draws import Draws
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick

TARGETS = ("portable", "host", "cortex-m0", "cortex-m4", "cortex-m33", "cortex-m55", "rv32imc")
TARGETS += ("aarch64", "hexagon-v65", "hifi4", "c28x", "c66x")
SWITCHES = ("iso_c", "user_inputs", "user_outputs", "separate_io", "weights_file", "self_test")


def draw_model(draws):
    b = draws.builder
    shape = (1, 4 * draws.between(3, 6), draws.between(3, 9), draws.between(1, 5))
    kind = draws.pick("int8", "uint8", "int16", "float32")
    x = b.input(shape, dtype=kind, **{"scale": 2e-4, "zero_point": 0} if kind == "int16" else {})
    made = [b.conv(x if kind == "int8" else b.quantize(x), 8)]
    for _ in range(4):
        made.append(draws.layer(made[-1]))
    endings = (
        lambda y: y,
        b.dequantize,
        lambda y: b.quantize(y, dtype="uint8"),
        lambda y: b.quantize(y, dtype="int16", scale=y.scale / 100, zero_point=0),
    )
    return tuple(draws.pick(*endings)(y) for y in dict.fromkeys([made[-1], draws.pick(*made)]))


def draw_options(draws, target):
    """What the docs say cannot go together is left out."""
    options = {"optimize": draws.pick("speed", "ram", "flash")}
    options |= {name: True for name in SWITCHES if draws.pick(True, False, False)}
    if target != "c28x" and draws.pick(True, *[False] * 5):
        return {key: options[key] for key in options.keys() & {"optimize", "iso_c"}} | {"groups": 2}
    options |= draws.pick({}, {"memories": {"fast": 700, "slow": "1M"}})
    options |= draws.pick({}, {}, {"stream": 12})
    options |= draws.pick({}, {"npu": draws.pick("ethos-u55-64", "ethos-u65-256")})
    if target == "c28x":
        return {key: options[key] for key in options.keys() - {"npu", "weights_file"}}
    return options


@pytest.mark.parametrize("seed", quick(range(96), 3))
def test_options_drawn_together_are_exact(seed):
    draws, target = Draws(3000 + seed), TARGETS[seed % len(TARGETS)]
    runnable(target)
    outputs, options = draw_model(draws), draw_options(draws, target)
    print(target, options)
    model, (sample,) = load_built(draws.builder, *outputs), draws.builder.random_inputs()
    try:
        build = nnkiln.compile(model, target, cflags="-Wall -Wextra -Werror", **options)
    except nnkiln.InputError as error:
        if "stream" not in options or "hop" not in str(error):
            raise
        options["stream"] = sample.shape[1]
        build = nnkiln.compile(model, target, cflags="-Wall -Wextra -Werror", **options)
    assert build.verify(count=1).failure is None
    hop = options.get("stream", sample.shape[1])
    steps = np.concatenate([sample] * 2, 1)[:, -hop * -(-sample.shape[1] // hop) :]
    with build.open() as device:
        *_, results = [device.run(part) for part in np.split(steps, steps.shape[1] // hop, 1)]
    assert_close_enough(results, tflite_micro(draws.builder.tflite(*outputs), (sample,)))
