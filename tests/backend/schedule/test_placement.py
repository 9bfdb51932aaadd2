import numpy as np

from nnkiln.backend.schedule import placement
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees


def test_a_crowd_of_outputs_is_exact_and_is_not_searched_in_pairs(monkeypatch):
    b = Builder()
    x = b.input((1, 32, 2, 4))
    outputs = [b.max_pool(b.slice(x, np.s_[:, row : row + 2]), 2) for row in range(14)]
    most, add = [], placement._Search._add

    def counted(search, *arguments):
        most.append(len(search.live))
        return add(search, *arguments)

    monkeypatch.setattr(placement, "_CROWD", 8)
    monkeypatch.setattr(placement, "_SEARCHED_IN_A_CROWD", 3)
    monkeypatch.setattr(placement._Search, "_add", counted)
    build = assert_compiled_agrees(b, *outputs, target="portable", cflags="-O0")
    assert max(most) <= 3
    assert build.report()["arena_bytes"] <= x.nbytes + 14 * 4 + 64
