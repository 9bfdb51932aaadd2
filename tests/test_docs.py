"""What the docs show is what the code does."""

import re
import subprocess
from pathlib import Path

import nnkiln
from nnkiln.apps import demo
from nnkiln.export.conflicts import conflict_table
from nnkiln.formats.tflite.listing import operator_table
from tests.execute.toolchains.installed import ARM_GCC, need

DOCS = Path(__file__).resolve().parents[1] / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


def test_the_table_of_operators_is_current():
    assert operator_table() in page("operators.md"), "run scripts/list_operators.py"


def test_the_table_of_conflicts_is_current():
    assert conflict_table() in page("commands.md")


def test_the_guide_s_example_builds_by_the_guide_s_command(tmp_path):
    guide = page("firmware.md")
    nnkiln.compile(nnkiln.load(demo.model_path()), "cortex-m4", name="kws").save(tmp_path / "out")
    (tmp_path / "app.c").write_text(re.search(r"```c\n(.*?)```", guide, re.DOTALL)[1])
    _, *arguments = re.search(r"^arm-none-eabi-gcc .*", guide, re.MULTILINE)[0].split()
    command = [need(ARM_GCC), *arguments, "app.c", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(command, cwd=tmp_path, check=True)
