"""Options that were each tested alone also hold together, on any target and any type of edge."""

import numpy as np
import pytest

import nnkiln
from nnkiln.export.conflicts import Case, check_conflicts
from nnkiln.support.declarations import from_keywords
from nnkiln.support.options import Options
from nnkiln.targets import find_target
from nnkiln.targets.boards import all_boards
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
    options = {"optimize": draws.pick("speed", "ram", "flash")}
    options |= {name: True for name in SWITCHES if draws.pick(True, False, False)}
    options |= draws.pick({}, {}, {"groups": 2}, {"groups": 3})
    options |= draws.pick({}, {}, {"stream": 12})
    options |= draws.pick({}, {}, {"compat": "ll_aton"}, {"compat": "tflm"})
    boards = [board for board in all_boards() if board.target == target]
    if boards and draws.pick(True, False):
        board = draws.pick(*boards)
        npus = [{"npu": "ethos-u55-64"}] * (board.npu == "ethos-u55")
        return options | {"board": board.name} | draws.pick({}, *npus * 2)
    options |= draws.pick({}, {"memories": {"fast": 700, "slow": "1M"}})
    return options | draws.pick({}, {"npu": draws.pick("ethos-u55-64", "ethos-u65-256")})


def without_conflicts(model, target, options):
    """Leave out what the docs say cannot go together."""
    while True:
        try:
            check_conflicts(Case(model.graph, find_target(target), from_keywords(Options, options)))
        except nnkiln.InputError as error:
            del options[error.summary.split()[0][2:].replace("-", "_")]
        else:
            return options


@pytest.mark.parametrize("seed", quick(range(96), 3, 5, 12, 68))
def test_options_drawn_together_are_exact(seed, tmp_path):
    draws, target = Draws(3000 + seed), TARGETS[seed % len(TARGETS)]
    runnable(target)
    outputs, options = draw_model(draws), draw_options(draws, target)
    model, (sample,) = load_built(draws.builder, *outputs), draws.builder.random_inputs()
    options = without_conflicts(model, target, options)
    print(target, options)
    try:
        build = nnkiln.compile(model, target, cflags="-Wall -Wextra -Werror", **options)
    except nnkiln.InputError as error:
        if "stream" not in options or "hop" not in str(error):
            raise
        options["stream"] = sample.shape[1]
        build = nnkiln.compile(model, target, cflags="-Wall -Wextra -Werror", **options)
    except nnkiln.CheckError as error:
        if f"does not fit {options.pop('board', None)}" not in str(error):
            raise
        build = nnkiln.compile(model, target, cflags="-Wall -Wextra -Werror", **options)
    # The library has the exporters' C too. Without a board, nothing says where a weights file is.
    placed = "board" in options or "weights_file" not in options
    build.save(tmp_path, lib=placed and not build.toolchain.vendor)
    assert build.verify(count=1).failure is None
    hop = options.get("stream", sample.shape[1])
    steps = np.concatenate([sample] * 2, 1)[:, -hop * -(-sample.shape[1] // hop) :]
    with build.open() as device:
        *_, results = [device.run(part) for part in np.split(steps, steps.shape[1] // hop, 1)]
    assert_close_enough(results, tflite_micro(draws.builder.tflite(*outputs), (sample,)))
