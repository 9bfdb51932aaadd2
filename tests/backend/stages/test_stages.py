"""Layer groups give the bits of the whole, which TFLite Micro gives."""

import json

import numpy as np
import pytest

import nnkiln
from nnkiln.cli import main
from nnkiln.support.layer_maps import parse_layer_map
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.draws import Draws
from tests.support.stateful import add_lstm
from tests.support.stored import StoredModel, load, micro_sequence


def chain(*channels):
    b = Builder()
    x = b.input((1, 8, 8, channels[0]))
    for count in channels[1:]:
        x = b.conv(x, count)
    return b


def layers_of(build):
    return [group["layers"] for group in build.report()["groups"]]


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(3, 7))]
)
def test_random_graphs_in_groups_are_exact(seed):
    draws = Draws(3000 + seed)
    outputs = (*draws.graph(layers=5), draws.builder.inputs[0])
    build = assert_compiled_agrees(draws.builder, *outputs, groups=2 + seed % 2)
    assert len(build.report()["groups"]) == 2 + seed % 2


def test_groups_are_balanced_by_cost_and_not_by_count():
    assert layers_of(nnkiln.compile(load_built(chain(8, 8, 8, 8, 8, 32)), groups=2)) == [
        [0, 1, 2, 3],
        [4],
    ]


def test_of_two_cuts_that_balance_alike_the_one_with_fewer_bytes_is_taken():
    b = Builder()
    b.conv(b.max_pool(b.conv(b.input((1, 16, 16, 16)), 16)), 64)
    report = nnkiln.compile(load_built(b), "cortex-m4", groups=2).report()
    assert report["groups"][0]["output_bytes"] == 8 * 8 * 16


def test_a_slower_core_gets_less_and_every_step_is_verified_on_its_own_target():
    model = load_built(chain(*[8] * 7))
    build = nnkiln.compile(model, "cortex-m4", groups=2, group_targets={1: "cortex-m0"})
    first, second = build.report(build.profile())["groups"]
    assert (first["device"], second["device"]) == ("cortex-m0", "cortex-m4")
    assert len(first["layers"]) < len(second["layers"])
    assert build.verify(count=1).compared_values >= 6 * 8 * 8 * 8


def test_state_stays_in_its_group():
    stored = StoredModel()
    g = stored.subgraph()
    add_lstm(g, np.random.default_rng(5), "float32", (1, 2, 3), 7)
    g.outputs = [g.layer("TANH", g.outputs, g.tensor((1, 2, 7)))]
    samples = [[x] for x in np.random.default_rng(0).normal(size=(3, 1, 2, 3)).astype("f4")]
    with nnkiln.compile(load(stored.tflite()), "portable", groups=2).open() as device:
        for sample, (wanted,) in zip(
            samples, micro_sequence(stored.tflite(), samples), strict=True
        ):
            np.testing.assert_allclose(device.run(*sample)[0], wanted, atol=1e-4)


@pytest.mark.parametrize(
    "text", ["2-3=2,4-=3", " 2 = 2, 3:2, 4-5=3", "{{2,2},{3,2}, {4,3},{5, 3}}"]
)
def test_maps_are_read_as_people_and_tidl_write_them(text):
    assert parse_layer_map(text, 6) == {2: 2, 3: 2, 4: 3, 5: 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {1: 2}}, "out of order\n  Layer 2, in group 1, reads layer 1, in group 2"),
        ({"groups": {2: 3}}, "the groups with layers are 1, 3"),
        ({"groups": "2-999999999=2"}, "there is no layer 3"),
        ({"groups": "1-2=2,2=3"}, "layer 2 is put in both"),
        ({"groups": "last=2"}, "cannot read 'last=2'"),
        ({"groups": 4}, "It can make 1 to 3"),
        ({"groups": 0}, "1 to 64 groups"),
        ({"groups": 2, "group_targets": {3: "portable"}}, "the groups are 1 to 2"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.compile(load_built(chain(4, 4, 4, 4)), "portable", **options)


def test_the_command_line_sets_groups_by_hand(tmp_path, capsys):
    path = tmp_path / "net.tflite"
    path.write_bytes(chain(4, 4, 4, 4).tflite())
    options = ["--layer-groups", "1-=2", "--group-target", "2=cortex-m4", "-o", str(tmp_path)]
    with pytest.raises(SystemExit, match="0"):
        main(["compile", str(path), "-t", "portable", "--json", *options])
    groups = json.loads(capsys.readouterr().out)["groups"]
    assert [(g["device"], g["layers"]) for g in groups] == [
        ("portable", [0]),
        ("cortex-m4", [1, 2]),
    ]
    assert (tmp_path / "net_group2.h").exists()
