import subprocess

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nnkiln
from nnkiln.execute.toolchains.commands import ZIG
from nnkiln.formats.selection import Selection
from nnkiln.support.errors import InputError
from tests.support.stateful import binary
from tests.support.stored import StoredModel, load

CODE = "My*/Scale"
OPTIONS = {"factor": 3}

FIRMWARE = """
#include <stdio.h>
#include "net.h"

void net_custom_My_Scale(const float *values, const int8_t *factors, float *scaled,
                         const uint8_t *options, size_t option_count)
{
    for (int i = 0; i < 3; ++i) scaled[i] = values[i] * factors[i];
    printf("%d ", options ? options[option_count - 1] + (int)option_count : -1);
}

void net_custom2_My_Scale(const float *values, float *total, const uint8_t *options, size_t count)
{
    *total = values[0] + values[1] + values[2] + (float)count + (options != NULL);
}

int main(void)
{
    static net_arena arena;
    net_context net;
    if (net_init(&net, &arena)) return 1;
    for (int i = 0; i < 3; ++i) net_input0(&net)[i] = (float)(i + 1);
    if (net_run(&net)) return 1;
    printf("%g", net_output0(&net)[0]);
    return 0;
}
"""


@pytest.fixture
def build():
    stored = StoredModel()
    g = stored.subgraph()
    factors = g.constant(np.int8([1, -2, 3]), 0.25, 4)
    x = g.layer(CODE, [g.input((3,)), factors], g.tensor((3,)), options=OPTIONS)
    x = g.layer(CODE, [binary(g, "ADD", x, x), factors], g.tensor((3,)))
    g.outputs = [g.layer(CODE, [x], g.tensor((1,)))]
    model = load(stored.tflite(), Selection(custom_operators=(CODE,)))
    return nnkiln.compile(model, "portable", name="net")


def test_the_users_functions_are_called_as_the_header_declares(build, tmp_path):
    build.save(tmp_path)
    assert "input1: 3 of int8, scale 0.25, zero point 4." in build.files["net.h"]
    (tmp_path / "main.c").write_text(FIRMWARE)
    sources = ["main.c", "net.c", "net_weights.c"]
    command = [*ZIG, "cc", "-std=c99", "-Wall", "-Wextra", "-Werror", *sources, "-o", "main.exe"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main.exe"], capture_output=True, text=True, check=True)
    options = flexbuffers.Dumps(OPTIONS)
    assert printed.stdout == f"{options[-1] + len(options)} -1 {2 * (1 * 1 + 2 * 4 + 3 * 9)}"


@pytest.mark.parametrize("action", ["open", "verify", "profile"])
def test_running_without_the_users_c_is_refused(build, action):
    with pytest.raises(InputError, match="Layer 0 calls net_custom_My_Scale"):
        getattr(build, action)()
