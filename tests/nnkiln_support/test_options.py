"""An option is declared once, and is then a keyword, a flag and a line of help."""

import json
import re
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import nnkiln
from nnkiln.apps import demo
from nnkiln.cli import app
from nnkiln.support.declarations import declarations, from_keywords
from nnkiln.support.options import Extras, Options


def test_help_lists_every_flag_under_its_heading():
    text = CliRunner().invoke(app, ["compile", "--help"]).output
    sections = dict(re.findall(r"^(\w[\w ]+):\n((?: .*\n)+)", text, re.MULTILINE))
    for each in (*declarations(Options).values(), *declarations(Extras).values()):
        assert f"  {', '.join(each.flags)}" in sections[each.heading]


def test_the_flags_of_a_build_give_the_same_options_again(tmp_path):
    keywords = {"memories": {"a": "1K", "b": "1M"}, "ram_budget": "64K", "separate_io": True}
    build = nnkiln.compile(nnkiln.load(demo.model_path()), optimize="ram", cflags="-g", **keywords)
    words = ["compile", str(demo.model_path()), "-o", str(tmp_path), "--json"]
    again = json.loads(CliRunner().invoke(app, words + build.options.flags()).stdout)
    assert again["options"] == build.report()["options"]
    assert "--cflags" not in build.options.flags()


def test_flags_spell_maps_words_and_paths():
    given = {"layer_groups": {3: 2, 4: 2}, "group_targets": {2: "c66x"}, "npu_flags": "-a 'b c'"}
    options = replace(from_keywords(Options, given), vela_config="/home/me/my.ini")
    assert options.flags() == [
        *("--npu-flags", "-a 'b c'", "--vela-config", "my.ini"),
        *("--layer-groups", "3=2,4=2", "--group-target", "2=c66x"),
    ]


def test_a_wrong_keyword_or_choice_is_named():
    with pytest.raises(TypeError, match="'optimise'; did you mean 'optimize'"):
        from_keywords(Options, {"optimise": "ram"})
    with pytest.raises(nnkiln.InputError, match="--float-abi cannot be 'firm'"):
        from_keywords(Options, {"float_abi": "firm"})
