"""What cannot work together is refused before anything is written."""

import pytest

import nnkiln
from tests.support.compiled import load_built
from tests.support.programs import small_model

TWO_CORES = {"groups": 2, "group_targets": {2: "cortex-m55"}}


@pytest.mark.parametrize(
    ("target", "options", "extras", "message"),
    [
        ("portable", {"groups": 2, "layer_groups": "1-=2"}, {}, "Both choose the groups"),
        (
            "cortex-m4",
            TWO_CORES | {"board": "mps2-an386"},
            {},
            "--board cannot be used with a --gr",
        ),
        ("cortex-m0", TWO_CORES, {"lib": True}, "--lib cannot be used with a --group-target"),
        ("c28x", {}, {"agent": True}, "--agent cannot be used with the C28x"),
        ("c28x", TWO_CORES, {}, "the C28x beside another core"),
        ("portable", {}, {"driver": "."}, "It needs --project"),
    ],
)
def test_a_conflict_is_named(tmp_path, target, options, extras, message):
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.compile(load_built(*small_model()), target, **options).save(tmp_path, **extras)
    assert not list(tmp_path.iterdir())
