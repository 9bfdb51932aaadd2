import pytest

from nnkiln import InputError
from nnkiln.report.timeline import read_timeline


def test_a_garbled_event_is_refused_rather_than_left_out(tmp_path):
    path = tmp_path / "stamps.log"
    path.write_text("0,EOP:PFSA:Start,10\n0,EOP:PFSA:End,25\n")
    assert [(bar.start, bar.stop) for bar in read_timeline(path)["Application"]] == [(0, 15)]
    path.write_text(path.read_text() + "1,\x1b[32mEOP:PFSA:Start,30\n")
    with pytest.raises(InputError, match="line 3"):
        read_timeline(path)
