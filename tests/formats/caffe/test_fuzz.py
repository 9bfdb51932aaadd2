"""Damaged Caffe files never give a traceback."""

import re
from collections import Counter

import numpy as np
import pytest

from nnkiln.formats.caffe.reader import IMPORTERS
from nnkiln.formats.caffe.schema import SETTINGS
from tests.formats.caffe.networks import DATA, LAYERS, ssd
from tests.support.caffe import saved
from tests.support.fuzzing import outcome
from tests.support.sweeps import quick

EDGES = ["0", "1", "2", "3", "-1", "-2", "-5", "255", "32768", "2147483647", "0.5", "inf", "nan"]

pytestmark = pytest.mark.filterwarnings("error")


def networks():
    """Each layer alone, but for those that it reads."""
    tops = {top: each for each in LAYERS for top in re.findall('top: "(.*)"', each)}
    for each in LAYERS:
        earlier = [tops[n] for n in re.findall('bottom: "(.*)"', each) if n != "data"]
        yield [DATA, *dict.fromkeys(earlier), each]
    yield from [ssd()] * 8


def damage_text(rng, text):
    def pick(items):
        return items[rng.integers(len(items))]

    def swap(pattern, new):
        start, end = pick([*re.finditer(pattern, text)]).span()
        return text[:start] + new + text[end:]

    match rng.integers(7):
        case 0 | 1:
            return swap(r"(?<=: )[-\d.]+", pick(EDGES))
        case 2:
            return swap(r'(?<=type: ")\w+', pick([*IMPORTERS, "Data", "Input"]))
        case 3:
            return swap(r'(bottom|top): "\w+"|\w+: [-\d.]+', pick(["", 'bottom: "data"']))
        case 4 | 5:
            block = pick([name for name in SETTINGS if name in text])
            return swap(f"(?<={block} {{)", f" {pick([*SETTINGS[block]])}: {pick(EDGES)} ")
    return swap("(?s).", pick(["", "{", "}", '"', ":", "\xe9", "<"]))


@pytest.mark.parametrize("count", quick([4, 100], 4))
def test_mutations_never_give_a_traceback(count, tmp_path):
    rng, outcomes = np.random.default_rng(count), Counter()
    for layers in networks():
        path = saved(tmp_path, *layers)
        text, weights = path.read_text(), path.with_suffix(".caffemodel").read_bytes()
        for _ in range(count):
            data, in_weights = bytearray(weights), weights and not rng.integers(4)
            if in_weights:
                data[rng.integers(min(len(data), 40))] = rng.integers(256)
            path.with_suffix(".caffemodel").write_bytes(data)
            path.write_text(text if in_weights else damage_text(rng, text), "utf-8")
            outcomes[outcome(path, compiles=not rng.integers(20))] += 1
    assert outcomes["read"] and outcomes["refused"]
