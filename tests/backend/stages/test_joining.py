"""Layer groups take every option, behind the interface of a whole model."""

import numpy as np
import pytest

import nnkiln
from tests.backend.stages.test_stages import chain
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.oracles import tflite_micro
from tests.support.programs import filled_answer, printed_by, small_model

EVERY_CALL = r"""
#include <stdlib.h>
#include "model.h"
#include "pipeline/model_network.c"
const void *model_weights_file;
static int bands[MODEL_STEP_COUNT], cleaned;
static void after(void *user, int step) { ((int *)user)[step]++; }
static void clean(void *start, size_t bytes) { cleaned += start && bytes % 64 == 0; }

int main(void)
{
    static uint64_t a[MODEL_A_BYTES / 8 + 1], b[MODEL_B_BYTES / 8 + 1], input[24], output[1];
    static uint64_t weights[MODEL_WEIGHTS_BYTES / 8 + 1];
    static model_context net;
    const model_memory memory = {a, b, weights};
    const model_cache cache = {clean, NULL};
    model_stepper stepper = {NULL, after, bands, 0, 0};
    FILE *file = fopen("model_weights.bin", "rb");
    int status;

    CHECK(fread(weights, 1, MODEL_WEIGHTS_BYTES + 1, file) == MODEL_WEIGHTS_BYTES);
    ((char *)weights)[MODEL_GROUP3_WEIGHTS_OFFSET + 21] ^= 1;
    CHECK(model_init_with(&net, &memory) == MODEL_ERROR_WEIGHTS);
    CHECK(model_run(&net) == MODEL_ERROR_MEMORY && model_self_test(&net) == MODEL_ERROR_MEMORY);
    ((char *)weights)[MODEL_GROUP3_WEIGHTS_OFFSET + 21] ^= 1;
    CHECK(model_init_with(&net, &memory) == MODEL_OK);
    model_set_cache(&net, &cache);
    CHECK(model_set_input(&net, 0, input, 189) == MODEL_OK);
    CHECK(model_run(&net) == MODEL_ERROR_UNSET && !cleaned);
    CHECK(model_set_output(&net, 0, output, 5) == MODEL_OK);
    CHECK(model_self_test(&net) == MODEL_OK && cleaned == 2);

    fill(input, 189, 3);
    while ((status = model_step(&net, &stepper)) == MODEL_MORE) continue;
    CHECK(status == MODEL_OK && stepper.stage == 0 && stepper.tick == 0);
    for (int step = 0; step < MODEL_STEP_COUNT; ++step) CHECK(bands[step]);
    show(output, 5);
    stepper.stage = 99;
    CHECK(model_step(&net, &stepper) == MODEL_ERROR_INDEX);

    model_weights_file = weights;
    fill(input, 189, 4);
    static uint8_t frames[4][1000];
    memcpy(frames[0], input, 189);
    for (int n = 0; n < 3; ++n) {
        const nnkiln_group *group = model_network.groups[n];
        void *instance = malloc(group->memory_bytes);
        CHECK(!group->init(instance) && !group->process(instance, frames[n], frames[n + 1]));
    }
    show(frames[3], 5);
    return 0;
}
"""


def test_every_call_of_the_interface_reaches_the_right_group(tmp_path):
    model = small_model()
    switches = dict.fromkeys(("user_inputs", "user_outputs", "weights_file", "self_test"), True)
    memories = {"a": 600, "b": "4K"}
    build = nnkiln.compile(load_built(*model), "portable", groups=3, memories=memories, **switches)
    build.save(tmp_path)
    printed = printed_by(EVERY_CALL, tmp_path, "-DMODEL_CACHE_LINE_BYTES=64")
    assert printed == [filled_answer(model, 3), filled_answer(model, 4)]
    assert [path.name for path in tmp_path.glob("*.bin")] == ["model_weights.bin"]


@pytest.mark.sweep
def test_an_early_group_leaves_room_for_the_later_ones():
    b = Builder()
    x = b.input((1, 24, 24, 2))
    for _ in range(2):
        x = b.conv(b.conv(x, 16), 2)
    least = nnkiln.compile(load_built(b), "cortex-m4", groups=2, optimize="ram").program.arena_bytes
    assert nnkiln.compile(load_built(b), "cortex-m4", groups=2).program.arena_bytes > least
    build = assert_compiled_agrees(b, groups=2, memories={"sram": least})
    assert build.program.arena_bytes <= least
    with pytest.raises(nnkiln.CheckError, match=r"group \d: the model does not fit in sram"):
        nnkiln.compile(load_built(b), "cortex-m4", groups=2, memories={"sram": least - 64})


def test_every_group_of_a_stream_computes_only_the_newest_steps():
    b = Builder()
    x = b.input((1, 40, 1, 4))
    for _ in range(4):
        x = b.conv(x, 8, kernel=(3, 1), padding="valid")
    b.dense(x, 3)
    whole = nnkiln.compile(load_built(b), "portable", stream=4)
    build = nnkiln.compile(load_built(b), "portable", stream=4, groups="2-=2")
    assert build.report()["executed_macs"] == whole.report()["executed_macs"]
    assert build.report()["groups"][0]["output_bytes"] == (4 + 2) * 8  # What three taps read.
    (window,) = b.random_inputs()
    with build.open() as device:
        *_, (last,) = [device.run(part) for part in np.split(window, 10, 1)]
    np.testing.assert_array_equal(last, tflite_micro(b.tflite(), [window])[0])
    assert build.verify(count=2).failure is None


def test_a_stream_with_an_early_output_can_still_be_cut():
    b = Builder()
    first = b.conv(b.input((1, 24, 1, 4)), 8, kernel=(3, 1), padding="valid")
    last = b.conv(b.conv(first, 8, kernel=(3, 1), padding="valid"), 8, kernel=(3, 1))
    build = nnkiln.compile(load_built(b, last, first), "portable", stream=4, groups=3)
    assert [group["layers"] for group in build.report()["groups"]] == [[0], [1], [2]]


@pytest.mark.sweep
def test_each_group_beside_the_npu_offloads_its_own_layers():
    pytest.importorskip("ethosu.vela")
    options = {"npu": "ethos-u55-128", "groups": "1=2,2=3", "group_targets": {3: "cortex-m4"}}
    build = assert_compiled_agrees(chain(4, 8, 8, 8), target="cortex-m55", **options)
    report = build.report()
    assert [layer["device"] for layer in report["layers"]] == [*["ethos-u55-128"] * 2, "cortex-m4"]
    assert [group["layers"] for group in report["npu"]["groups"]] == [[0], [1]]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "cc", "level"),
    [("cortex-m4", None, "-O2"), ("cortex-m4", ARM_GCC, "-O2"), ("cortex-m0", ARM_GCC, "-Os")],
)
def test_the_stated_sizes_cover_what_joining_links(target, cc, level):
    options = {"groups": 3, "user_inputs": True, "cc": cc and need(cc), "cflags": level}
    build = nnkiln.compile(load_built(chain(4, 4, 4, 4)), target, **options)
    measured, program = build.profile(), build.program
    print(measured.flash_bytes, program.flash_bytes)
    assert measured.flash_bytes <= program.flash_bytes
    assert measured.stack_bytes <= program.stack_bytes
    assert measured.context_bytes == program.context_bytes
