import json

import pytest

from nnkiln.report import boards as listing
from nnkiln.targets import boards as shipped
from tests.support.builder import Builder

FEW = ("microbit", "nucleo-l4r5zi", "nucleo-h7a3zi-q", "f28p55x")


@pytest.fixture
def nnkiln(nnkiln, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "all_boards", lambda: [shipped.find_board(name) for name in FEW])
    b = Builder(seed=4)
    b.dense(b.conv(b.input((1, 8, 8, 2)), 4), 3)
    (tmp_path / "m.tflite").write_bytes(b.tflite())
    return lambda command, *arguments, status=0: nnkiln(
        command, *map(str, (tmp_path / "m.tflite", *arguments)), status=status
    )


def test_each_cortex_m_board_gets_the_time_that_compile_states(nnkiln, tmp_path):
    boards = {each["name"]: each for each in json.loads(nnkiln("boards", "--json").out)["boards"]}
    assert all(each["fits"] for each in boards.values())
    assert boards["f28p55x"]["estimated_milliseconds"] is None
    said = nnkiln("compile", "--board", "nucleo-l4r5zi", "-o", tmp_path, "--json").out
    cycles = json.loads(said)["estimated_cycles"]
    assert boards["nucleo-l4r5zi"]["estimated_milliseconds"] == pytest.approx(cycles / 120_000)
    assert boards["nucleo-l4r5zi"]["estimated_stall_cycles"] > 0
    assert boards["microbit"]["estimated_stall_cycles"] == 0

    limit = boards["nucleo-l4r5zi"]["estimated_milliseconds"]
    quick = json.loads(nnkiln("boards", "--max-ms", limit, "--json").out)["boards"]
    assert [each["name"] for each in quick] == ["nucleo-h7a3zi-q", "nucleo-l4r5zi"]


def test_a_time_that_no_board_meets_names_the_fastest(nnkiln):
    result = nnkiln("boards", "--max-ms", "1e-6", status=1)
    assert "The fastest is nucleo-h7a3zi-q" in result.err


def test_a_board_without_timing_keys_says_what_its_time_assumes(nnkiln, tmp_path):
    assert "assumes no wait states" in nnkiln("compile", "--board", "microbit", "-o", tmp_path).out
