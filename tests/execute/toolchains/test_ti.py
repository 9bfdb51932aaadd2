"""`--lib` for TI's DSPs, with stand-ins for its compilers."""

import pytest

import nnkiln
from tests.support.compiled import load_built
from tests.support.programs import filled_answer, numbers, run, small_model
from tests.support.ti_tools import TiTools

FIRMWARE = r"""
#include <stdio.h>
#include "model.h"
int main(void)
{
    static model_arena arena;
    model_context net;
    if (model_init(&net, &arena)) return 1;
    for (int i = 0; i < MODEL_INPUT0_ELEMENTS; i++) model_input0(&net)[i] = (signed char)(i * 7);
    if (model_run(&net)) return 1;
    for (int i = 0; i < MODEL_OUTPUT0_ELEMENTS; i++) printf("%d ", model_output0(&net)[i]);
    return 0;
}
"""


@pytest.mark.parametrize(
    ("target", "compiler", "core"), [("c28x", "cl2000", "-v28"), ("c66x", "cl6x", "-mv6600")]
)
def test_the_library_comes_from_ti_s_tools(tmp_path, target, compiler, core):
    tools, model = TiTools(tmp_path, compiler), small_model()
    build = nnkiln.compile(load_built(*model), target, cc=tools.compiler, cflags="--opt_level=2")
    build.save(tmp_path, lib=True)
    (tmp_path / "main.c").write_text(FIRMWARE)
    run(["gcc", "main.c", "libmodel.a", "-o", "main"], tmp_path)
    assert numbers(run([tmp_path / "main"], tmp_path)) == [filled_answer(model, 7)]
    options = tools.calls[0]
    assert {core, "--abi=eabi", "--c99", "--opt_level=2"} <= set(options)
    assert "-O3" not in options


def test_a_missing_or_wrong_tool_is_named(tmp_path, monkeypatch):
    model, tools = load_built(*small_model()), TiTools(tmp_path, "cl6x")
    monkeypatch.delenv("C6X_GEN_INSTALL_PATH", raising=False)
    tools.compiler.with_name("ar6x").unlink()
    for cc, message in (
        (None, "cannot find TI's compiler cl6x"),
        ("gcc", "gcc is not cl6x"),
        (tools.compiler, "cannot find ar6x"),
    ):
        with pytest.raises(nnkiln.InputError, match=message):
            nnkiln.compile(model, "c66x", cc=cc).save(tmp_path / "out", lib=True)
    assert not (tmp_path / "out").exists()
