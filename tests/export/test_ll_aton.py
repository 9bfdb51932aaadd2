"""Code written for ST's run-time library, on a Cortex-M55 under QEMU."""

import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.export.test_project import build_project, run_project
from tests.support.compiled import load_built
from tests.support.programs import STRICT, filled_answer, run, small_model

APPLICATION = r"""
#include <stdio.h>
#include <string.h>
#include "ll_aton_runtime.h"
#include "network.h"
#define CHECK(truth) do { if (!(truth)) { puts("failed: " #truth); return 1; } } while (0)

LL_ATON_DECLARE_NAMED_NN_INSTANCE_AND_INTERFACE(Default)
static const signed char expected[2][5] = EXPECTED;
static signed char picture[LL_ATON_DEFAULT_IN_1_SIZE_BYTES];
uint8_t input_buff[LL_ATON_DEFAULT_IN_1_SIZE_BYTES], output_buff[LL_ATON_DEFAULT_OUT_1_SIZE_BYTES];
static int events[8];

static void count(LL_ATON_RT_Callbacktype_t event, const NN_Instance_TypeDef *instance,
                  const EpochBlock_ItemTypeDef *block)
{
    events[event] += instance->network && (!block || EpochBlock_IsEpochPureSW(block));
}

int main(void)
{
    NN_Instance_TypeDef *nn_instance = &NN_Instance_Default;
    const LL_Buffer_InfoTypeDef *in = LL_ATON_Input_Buffers_Info(&NN_Instance_Default);
    const LL_Buffer_InfoTypeDef *out = nn_instance->network->output_buffers_info();
    CHECK(in->type == 3 && in->mem_ndims == 4 && in->mem_shape[2] == 7 && !in[1].name);
    CHECK(LL_Buffer_len(in) == 189 && LL_ATON_DEFAULT_OUT_NUM == 1 && in->nbits == 8);
    CHECK(*in->scale == SCALE && *in->offset == ZERO_POINT && in->is_user_allocated == USER);

    CHECK(LL_ATON_Set_User_Input_Buffer(nn_instance, 1, input_buff, 189) == 3);
    CHECK(LL_ATON_Set_User_Input_Buffer(nn_instance, 0, input_buff + 1, 189) == (USER ? 1 : 3));
    CHECK(LL_ATON_Set_User_Input_Buffer(nn_instance, 0, input_buff, 188) == (USER ? 2 : 3));
    CHECK(LL_ATON_Set_User_Input_Buffer(nn_instance, 0, input_buff, 189) == (USER ? 0 : 3));
    CHECK(LL_ATON_Set_User_Output_Buffer_Default(0, output_buff, 5) == (USER ? 0 : 3));
    CHECK(LL_ATON_Get_User_Input_Buffer_Default(0) == (USER ? input_buff : NULL));

    LL_ATON_RT_RuntimeInit();
    LL_ATON_RT_SetEpochCallback(count, nn_instance);
    LL_ATON_RT_Init_Network(nn_instance);
    for (int frame = 0; frame < 2; ++frame) {
        LL_ATON_RT_RetValues_t result;
        uint8_t *buffer_in = (uint8_t *)LL_Buffer_addr_start(&in[0]);
        CHECK((buffer_in == input_buff) == USER);
        for (int i = 0; i < 189; ++i) picture[i] = (signed char)(i * (frame + 3));
        memcpy(buffer_in, picture, LL_ATON_DEFAULT_IN_1_SIZE_BYTES);
        LL_ATON_Cache_NPU_Invalidate();
        LL_ATON_Cache_MCU_Clean_Invalidate_Range((uintptr_t)buffer_in, LL_Buffer_len(in));
        do {
            result = LL_ATON_RT_RunEpochBlock(nn_instance);
            if (result == LL_ATON_RT_WFE) LL_ATON_OSAL_WFE();
        } while (result != LL_ATON_RT_DONE);
        LL_ATON_Cache_MCU_Invalidate_Range((uintptr_t)LL_Buffer_addr_start(out), 5);
        CHECK(!memcmp(LL_Buffer_addr_start(out), expected[frame], 5));
        LL_ATON_RT_Reset_Network(nn_instance);
    }
    LL_ATON_RT_DeInit_Network(nn_instance);
    LL_ATON_RT_RuntimeDeInit();
    CHECK(events[0] == 6 && events[3] == 6 && events[4] == 1 && events[5] == 1);
    puts("all is well");
    return 0;
}
"""


def application(model, build, user):
    answers = str([filled_answer(model, 3), filled_answer(model, 4)])
    (tensor,) = build.model.inputs
    macros = {
        "EXPECTED": answers.replace("[", "{").replace("]", "}"),
        "SCALE": f"(float){float(tensor.scale)!r}",
        "ZERO_POINT": tensor.zero_point,
        "USER": int(user),
    }
    return "".join(f"#define {name} {value}\n" for name, value in macros.items()) + APPLICATION


@pytest.mark.parametrize(("user", "name"), [(False, "network"), (True, "yolo")])
def test_both_styles_of_buffer_and_the_epoch_loop_run_unchanged(tmp_path, user, name):
    need(ARM_GCC), need("qemu-system-arm")
    model = small_model()
    options = {"compat": "ll_aton", "name": name, "user_inputs": user, "user_outputs": user}
    build = nnkiln.compile(load_built(*model), "cortex-m55", **options)
    build.save(tmp_path, project=True)
    (tmp_path / "project/main.c").write_text(application(model, build, user))
    build_project(tmp_path)
    assert "all is well" in run_project(tmp_path)


def test_two_such_models_link_into_a_cxx_program(tmp_path):
    first, second = small_model(1), small_model(2)
    for model, name in ((first, "network"), (second, "other")):
        build = nnkiln.compile(load_built(*model), "portable", compat="ll_aton", name=name)
        build.save(tmp_path)
    assert "network_run" in (tmp_path / "network.h").read_text()
    (tmp_path / "main.cpp").write_text(application(second, build, False))
    run([need("gcc"), "-std=c99", "-pedantic", *STRICT, "-c", *tmp_path.glob("*.c")], tmp_path)
    run([need("g++"), *STRICT, "main.cpp", *tmp_path.glob("*.o"), "-o", "main"], tmp_path)
    assert "all is well" in run([tmp_path / "main"], tmp_path)
