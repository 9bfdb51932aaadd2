import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkiln import InputError
from nnkiln.support.names import check_memory_names, check_model_name, suggest_name


@pytest.mark.parametrize(
    "name",
    ["", "my-model", "2fast", "a b", "né", "a\n", "int", "class", "_x", "stdint", "NUL", "../x"],
)
def test_names_that_would_break_a_build_are_refused(name):
    with pytest.raises(InputError, match="Try --name"):
        check_model_name(name)


@pytest.mark.parametrize(
    ("stem", "name"),
    [("kws", "kws"), ("my modèle v1.2", "my_modele_v1_2"), ("3d", "model_3d"), ("模型", "model")],
)
def test_a_file_name_is_made_into_an_identifier(stem, name):
    assert suggest_name(stem) == name


@given(st.text())
def test_every_suggested_name_is_accepted(text):
    assert check_model_name(suggest_name(text)).isidentifier()


@pytest.mark.parametrize("names", [["sram", "SRAM"], ["d-tcm"], ["static"], ["input0"], [""]])
def test_memory_names_must_be_distinct_identifiers(names):
    with pytest.raises(InputError, match="memory"):
        check_memory_names(names)
