"""ONNX's own node tests, through compiled C."""

from pathlib import Path

import onnx
import pytest

from nnkiln.formats.onnx.listing import operator_table
from tests.support.onnx_cases import node_cases, run_together

PAGE = Path(__file__).resolve().parents[3] / "docs" / "onnx.md"
TOGETHER = 40
EXCUSES = ("Dropout in training mode", "on uint64")
"""The one has random results, and the other is neither float32 nor 8-bit."""
BEYOND_FLOAT32 = "test_log1p_near_negative_one_float64"
"""Its input becomes -1 as a float32, so compiled code cannot be given it."""


def check(cases):
    """Give the cases that are read, each with whether it meets even its own tolerance."""
    for case in cases:
        case.read()
        if case.graph is None and case.in_scope:
            assert any(excuse in case.refusal for excuse in EXCUSES), case.refusal
    cases, strictly = [case for case in cases if case.graph], []
    for start in range(0, len(cases), TOGETHER):
        batch = cases[start : start + TOGETHER]
        results = run_together([case.graph for case in batch], [case.fed for case in batch])
        for case, outputs in zip(batch, results, strict=True):
            assert case.agrees(outputs), case.name
            strictly.append(case.agrees(outputs, strictly=True))
    return list(zip(cases, strictly, strict=True))


def test_a_case_of_every_third_operator_passes():
    alone = (case for case in node_cases() if len(case.model.graph.node) == 1 and case.in_scope)
    by_operator = {c.model.graph.node[0].op_type: c for c in alone if c.name != BEYOND_FLOAT32}
    assert len(check(list(by_operator.values())[::3])) > 40


def test_every_classical_case_passes():
    cases = [case for case in node_cases() if case.model.graph.node[0].domain == "ai.onnx.ml"]
    assert len(cases) >= 8
    assert [strictly for _, strictly in check(cases)] == [True] * len(cases)


@pytest.mark.sweep
def test_every_case_passes_or_is_refused_as_the_docs_count():
    cases = [case for case in node_cases() if case.name != BEYOND_FLOAT32]
    passed, total = check(cases), len(node_cases())
    counts = [
        sum(not case.frozen for case, _ in passed),
        sum(bool(case.frozen) for case, _ in passed),
        len(cases) - len(passed),
    ]
    missed = sum(not strictly for _, strictly in passed)
    page = PAGE.read_text("utf-8")
    if f"onnx {onnx.__version__} has" in page:
        expected = [
            f"has {total:,} node tests",
            *(f"| {n:,} |" for n in counts),
            f"All but {missed} ",
        ]
        assert all(words in page for words in expected), expected


def test_the_table_of_operators_is_current():
    assert operator_table() in PAGE.read_text("utf-8"), "run scripts/list_operators.py"
