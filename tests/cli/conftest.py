import pytest

from nnkiln.cli import main


@pytest.fixture
def nnkiln(capsys):
    def invoke(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return invoke
