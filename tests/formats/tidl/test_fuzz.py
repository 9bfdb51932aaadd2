"""Damaged TIDL files never give a traceback."""

from collections import Counter

import numpy as np
import pytest

from tests.support import tidl
from tests.support.fuzzing import outcome
from tests.support.sweeps import quick

EDGES = [0, 1, 2, 3, 4, 8, 11, 14, 19, -1, -2, 255, 2**15, 2**31 - 1, -(2**31)]

pytestmark = pytest.mark.filterwarnings("error")


def small_detector():
    n = tidl.Network()
    x = n.layer(tidl.DATA, [], (1, 8, 2, 3), scale=255 * 256)
    flat = n.layer(tidl.FLATTEN, [x], (1, 1, 1, 48))
    priors = np.array([1, 2, 3, 2, 30, 20, 10, 10, 0.5, 0.1, 0.1, 0.2, 0.2, 5, 5, 9, 7], "<f4")
    thresholds = np.array([0.1, 0.45, 1], "<f4").view("<i4")
    words = {4: (len(priors), 4, 0, 2), 8: thresholds, 11: (400, 5, 1)}
    n.layer(tidl.DATA, [n.layer(tidl.DETECTION, [flat, flat], (1, 1, 1, 140), words)], None)
    n.parameters = priors.tobytes()
    return n


@pytest.mark.parametrize("count", quick([60, 600], 60))
@pytest.mark.parametrize("build", [tidl.small_classifier, small_detector])
def test_mutations_never_give_a_traceback(build, count, tmp_path):
    rng, outcomes = np.random.default_rng(count), Counter()
    assert outcome(build().save(tmp_path)) == "read"
    for number in range(count):
        n = build()
        slots = n.slots[: n.words[0]]
        for _ in range(rng.integers(1, 3)):
            slot = slots[rng.integers(len(slots))]
            place = rng.choice(np.flatnonzero(slot) if rng.integers(3) else np.r_[:53, 472])
            slot[place] = rng.choice(EDGES)
        if not rng.integers(4):
            n.words[rng.integers(8)] = rng.choice(EDGES)
        if not rng.integers(3):
            damaged = np.frombuffer(n.parameters, np.uint8).copy()
            damaged[rng.integers(len(damaged), size=2)] = rng.integers(256)
            n.parameters = damaged.tobytes()
        outcomes[outcome(n.save(tmp_path), compiles=number % 25 == 0)] += 1
    assert outcomes["read"] and outcomes["refused"]
