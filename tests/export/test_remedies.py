import re

import pytest

import nnkiln
from tests.support.builder import Builder
from tests.support.compiled import load_built


def test_a_missed_flash_budget_lists_its_remedies_from_the_least_harmful():
    b = Builder()
    model = load_built(b, b.dense(b.input((1, 200)), 100))
    with pytest.raises(nnkiln.CheckError) as caught:
        nnkiln.compile(model, "cortex-m4", flash_budget=14_000)
    order = (
        r"Try --flash-budget \d+.*"
        r"nnkiln quantize .* --flash-budget 14000 --target cortex-m4`"
        r" would keep about [45]\.\d bits.*"
        r"--weights-file would move.*It fits with --board nucleo-f446re"
    )
    assert re.search(order, str(caught.value), re.DOTALL)
    assert "mps2" not in str(caught.value)
