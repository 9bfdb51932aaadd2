"""Code written for ST's run-time library, on a Cortex-M55 under QEMU."""

import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.export.test_project import build_project, run_project
from tests.support.compiled import load_built
from tests.support.programs import STRICT, filled_answer, numbers, run, small_model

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


CAMERA = r"""
/* A stand-in for a write-back cache over the arena. The program sees the cache; DMA sees RAM. */
#include <stdint.h>
void maintain(int invalidate, uintptr_t start, uint32_t bytes);
#define NNKILN_LL_ATON_MAINTAIN maintain
#include "ll_aton_runtime.h"
#include "network_ll_aton.c"
#include <string.h>

#define SEEN network_static_arena.bytes
static uint8_t ram[sizeof SEEN], loaded[sizeof SEEN];

static void lines(int clean, int invalidate, const void *start, size_t bytes)
{
    const size_t first = (size_t)((const uint8_t *)start - SEEN);
    for (size_t line = first / 32 * 32; line < first + bytes; line += 32) {
        assert(line + 32 <= sizeof SEEN);
        if (clean && memcmp(SEEN + line, loaded + line, 32)) {
            memcpy(ram + line, SEEN + line, 32);
            memcpy(loaded + line, SEEN + line, 32);
        }
        if (invalidate) {
            memcpy(SEEN + line, ram + line, 32);
            memcpy(loaded + line, ram + line, 32);
        }
    }
}

void maintain(int invalidate, uintptr_t start, uint32_t bytes)
{
    lines(1, invalidate, (const void *)start, bytes);
}

int main(void)
{
    LL_ATON_DECLARE_NAMED_NN_INSTANCE_AND_INTERFACE(Default);
    uint8_t *in = LL_Buffer_addr_start(LL_ATON_Input_Buffers_Info_Default());
    uint8_t *out = LL_Buffer_addr_start(LL_ATON_Output_Buffers_Info_Default());
    assert((uintptr_t)in % 32 == 0 && (uintptr_t)out % 32 == 0);
    assert(LL_ATON_DEFAULT_IN_1_ALIGNMENT == 32 && LL_ATON_DEFAULT_OUT_1_ALIGNMENT == 32);
    npu_cache_init();
    for (int factor = 3; factor < 6; ++factor) {
        uint8_t *frame = factor < 5 ? ram + (in - SEEN) : in; /* By DMA twice, then by the CPU. */
        for (int i = 0; i < 189; ++i) frame[i] = (uint8_t)(i * factor);
        if (factor < 5) lines(1, 0, SEEN, sizeof SEEN); /* Any dirty line may be evicted now. */
        LL_ATON_RT_Main(&NN_Instance_Default);
        lines(0, 1, out, 5);
        for (int i = 0; i < 5; ++i) printf("%d ", (int8_t)out[i]);
        puts("");
    }
    return EXIT_SUCCESS;
}
"""


def test_a_camera_may_fill_the_input_behind_the_cache_as_in_st_s_application(tmp_path):
    """It also takes assert, printf and ST's cache calls from ll_aton_runtime.h alone."""
    model = small_model()
    nnkiln.compile(load_built(*model), "portable", compat="ll_aton", name="network").save(tmp_path)
    (tmp_path / "st").mkdir()
    (tmp_path / "st/npu_cache.h").write_text("static inline void npu_cache_init(void) {}\n")
    (tmp_path / "st/mcu_cache.h").write_text("int mcu_cache_enable(void);\n")
    (tmp_path / "main.c").write_text(CAMERA)
    sources = [path for path in tmp_path.glob("*.c") if path.name != "network_ll_aton.c"]
    run([need("gcc"), *STRICT, "-Ist", *sources, "-o", "main"], tmp_path)
    printed = numbers(run([tmp_path / "main"], tmp_path))
    assert printed == [filled_answer(model, factor) for factor in (3, 4, 5)]
