"""Descriptions, the user's buffers, stepping and cache hooks."""

from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln.backend import compiler
from nnkiln.backend.kernels import KernelSet
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.offload import OffloadedKernel
from nnkiln.backend.lowering.core import Lookup
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro
from tests.support.programs import PRELUDE, STRICT, filled_answer, numbers, printed_by, run
from tests.support.programs import small_model as small

DESCRIBED = r"""
#include "model.h"
int main(void)
{
    const nnkiln_buffer_info *in = model_input_info(0), *out = model_output_info(0);
    CHECK(!model_input_info(1) && !model_output_info(1));
    CHECK(!strcmp(in->name, "a \"caf\303\251\" ?\?/") && in->type == 3 && out->type == 1);
    CHECK(in->rank == 3 && in->shape[1] == 4 && in->shape[2] == 6);
    CHECK(in->strides[0] == 24 && in->strides[1] == 6 && in->strides[2] == 1);
    CHECK(in->scale == 0.25f && in->zero_point == -7 && in->bytes == 24 && out->bytes == 96);
    CHECK(model_dequantize_output0(1.5f) == 1.5f && out->scale == 1.0f);
    for (int i = -300; i <= 300; ++i) printf("%d ", model_quantize_input0((float)i / 8));
    return 0;
}
"""


def test_buffers_describe_themselves_and_quantize_as_tflite_micro_does(tmp_path):
    b = Builder()
    x = b.input((1, 4, 6), scale=0.25, zero_point=-7, name='a "café" ??/')
    nnkiln.compile(load_built(b, b.dequantize(x)), "portable").save(tmp_path)
    oracle = Builder()
    y = oracle.quantize(oracle.input((601,), dtype=np.float32), scale=0.25, zero_point=-7)
    (expected,) = tflite_micro(oracle.tflite(y), [np.arange(-300, 301, dtype=np.float32) / 8])
    assert printed_by(DESCRIBED, tmp_path) == [expected.tolist()]


CACHE = r"""
/* A write-back cache that holds everything. The CPU sees `cpu`, and other masters see `ram`. */
enum { LINE = 32, SIZE = 4096 };
static unsigned char cpu[SIZE] __attribute__((aligned(LINE))), ram[SIZE], when_clean[SIZE];
static int misaligned;

static size_t first_line(void *start, size_t bytes)
{
    misaligned |= (size_t)start % LINE || bytes % LINE;
    return (size_t)((unsigned char *)start - cpu);
}
static void clean(void *start, size_t bytes)
{
    for (size_t at = first_line(start, bytes); bytes; at += LINE, bytes -= LINE) {
        if (memcmp(cpu + at, when_clean + at, LINE)) memcpy(ram + at, cpu + at, LINE);
        memcpy(when_clean + at, cpu + at, LINE);
    }
}
static void invalidate(void *start, size_t bytes)
{
    const size_t at = first_line(start, bytes);
    memcpy(cpu + at, ram + at, bytes);
    memcpy(when_clean + at, ram + at, bytes);
}
static void power_on(void)
{
    memset(cpu, 0, SIZE), memset(ram, 0, SIZE), memset(when_clean, 0, SIZE);
}
static const model_cache hooks[] = {{clean, invalidate}, {NULL, invalidate}, {clean, NULL}};
"""

USER_BUFFERS = r"""
int main(void)
{
    static model_arena arena;
    model_context net;
    model_stepper stepper = {0};
    enum { IN = 36, OUT = 1052 }; /* Neither starts on a line, and the output spans two. */

    CHECK(model_init(&net, &arena) == MODEL_OK);
    CHECK(model_run(&net) == MODEL_ERROR_UNSET);
    CHECK(model_set_input(&net, 1, cpu + IN, 189) == MODEL_ERROR_INDEX);
    CHECK(model_set_input(&net, 0, cpu + IN, 188) == MODEL_ERROR_SIZE);
    CHECK(model_set_input(&net, 0, cpu + IN + 1, 189) == MODEL_ERROR_ALIGNMENT);
    CHECK(model_set_input(&net, 0, cpu + IN, 189) == MODEL_OK);
    CHECK(model_run(&net) == MODEL_ERROR_UNSET && model_step(&net, &stepper) == MODEL_ERROR_UNSET);
    CHECK(model_set_output(&net, 0, cpu + OUT, 5) == MODEL_OK);
    for (int trial = 0; trial < 5; ++trial) {
        power_on();
        model_set_cache(&net, &hooks[trial < 3 ? trial : 0]);
        fill((trial == 3 ? cpu : ram) + IN, 189, 3);
        if (trial == 4) while (model_step(&net, &stepper) == MODEL_MORE) continue;
        else CHECK(model_run(&net) == MODEL_OK);
        show(ram + OUT, 5);
    }
    return misaligned;
}
"""


def test_dma_sees_the_answer_only_when_both_cache_hooks_are_called(tmp_path):
    model = small()
    options = {"user_inputs": True, "user_outputs": True}
    nnkiln.compile(load_built(*model), "portable", **options).save(tmp_path)
    source = '#include "model.h"\n' + CACHE + USER_BUFFERS
    both, no_clean, no_invalidate, from_cpu, stepped = printed_by(source, tmp_path)
    assert both == from_cpu == stepped == filled_answer(model, 3)
    assert no_clean == [0] * 5
    assert no_invalidate == filled_answer(model, 0) != both


class Engine(OffloadedKernel[Lookup]):
    """A stand-in for an NPU, which looks values up behind the cache's back."""

    name, operator = "engine", Lookup

    def cost(self, rows):
        return Cost(10_000 + rows)

    def write(self, unit, rows):
        count = self.step.output.size // self.step.rows * rows
        table = unit.constant("table", self.op.table, self.alignment)
        return [f"if (engine(input, output, {count}, {table})) return 42;"]


OFFLOADED = r"""
static int broken;
int engine(const void *from, void *to, int count, const void *table)
{
    const unsigned char *in = ram + ((const unsigned char *)from - cpu);
    unsigned char *out = ram + ((unsigned char *)to - cpu);
    for (int i = 0; i < count; ++i) out[i] = ((const unsigned char *)table)[in[i]];
    return broken || (size_t)table % 32;
}
int main(void)
{
    model_context net;
    CHECK(MODEL_ARENA_BYTES <= SIZE && model_init(&net, (model_arena *)(void *)cpu) == MODEL_OK);
    for (int trial = 0; trial < 3; ++trial) {
        power_on();
        model_set_cache(&net, &hooks[trial]);
        fill(model_input0(&net), 189, 3);
        CHECK(model_run(&net) == MODEL_OK);
        show(model_output0(&net), 5);
    }
    broken = 1;
    CHECK(model_run(&net) == MODEL_ERROR_DRIVER && model_driver_status(&net) == 42);
    return misaligned;
}
"""


def test_another_bus_master_s_step_is_right_only_with_both_cache_hooks(tmp_path, monkeypatch):
    preamble = "int engine(const void *, void *, int, const void *);"
    monkeypatch.setattr(compiler, "kernel_set", lambda _: KernelSet((Engine,), preamble))
    b = Builder(3)
    model = b, b.dense(b.logistic(b.max_pool(b.input((1, 9, 7, 3)), stride=1)), 5)
    nnkiln.compile(load_built(*model), "portable").save(tmp_path)
    both, *partial = printed_by('#include "model.h"\n' + CACHE + OFFLOADED, tmp_path)
    assert both == filled_answer(model, 3)
    assert len(partial) == 2 and both not in partial


SHARED_ARENA = r"""
#include "first.h"
#include "second.h"
static union { first_arena first; second_arena second; } arena;
static int open_step = -1, faults, seen[FIRST_STEP_COUNT];
static void before(void *user, int step) { faults += open_step != -1 || !user, open_step = step; }
static void after(void *, int step) { faults += open_step != step, open_step = -1, ++seen[step]; }

int main()
{
    first_context one;
    second_context two;
    first_stepper stepper = {before, after, &one, 0, 0};
    CHECK(!first_init(&one, &arena.first) && !second_init(&two, &arena.second));
    for (int factor = 3; factor < 5; ++factor) {
        int status, pieces = 1;
        fill(first_input0(&one), 189, factor);
        while ((status = first_step(&one, &stepper)) == FIRST_MORE) ++pieces;
        CHECK(status == FIRST_OK && pieces > 1 && !faults);
        show(first_output0(&one), 5);
        fill(second_input0(&two), 189, factor);
        CHECK(second_run(&two) == SECOND_OK);
        show(second_output0(&two), 5);
    }
    for (int count : seen) CHECK(count > 0);
    stepper.stage = 1000;
    CHECK(first_step(&one, &stepper) == FIRST_ERROR_INDEX && stepper.stage == 0);
}
"""


def test_two_models_share_one_arena_in_turn_and_one_of_them_steps(tmp_path):
    models = small(1), small(2)
    nnkiln.compile(load_built(*models[0]), "portable", name="first", optimize="ram").save(tmp_path)
    nnkiln.compile(load_built(*models[1]), "portable", name="second").save(tmp_path)
    (tmp_path / "main.cpp").write_text(PRELUDE + SHARED_ARENA)
    run([need("gcc"), *STRICT, "-c", *tmp_path.glob("*.c")], tmp_path)
    run([need("g++"), *STRICT, "main.cpp", *tmp_path.glob("*.o"), "-o", "main"], tmp_path)
    expected = [filled_answer(model, factor) for factor in (3, 4) for model in models]
    assert numbers(run([tmp_path / "main"], tmp_path)) == expected


EMPTY = r"""
#include "model.h"
int main(void)
{
    static int in[16], out[16];
    model_context net;
    CHECK(MODEL_ARENA_BYTES == 0 && model_init(&net, NULL) == MODEL_OK);
    CHECK(!model_set_input(&net, 0, in, 64) && !model_set_output(&net, 0, out, 64));
    fill(in, 64, 5);
    CHECK(model_run(&net) == MODEL_OK);
    show(out, 64);
    return 0;
}
"""


def test_a_model_may_need_no_arena(tmp_path):
    b = Builder()
    model = b, b.logistic(b.input((1, 64)))
    options = {"user_inputs": True, "user_outputs": True}
    nnkiln.compile(load_built(*model), "portable", **options).save(tmp_path)
    assert printed_by(EMPTY, tmp_path) == [filled_answer(model, 5)]


def test_what_is_not_called_takes_no_flash(tmp_path):
    options = {"user_outputs": True, "self_test": True, "compat": "ll_aton"}
    nnkiln.compile(load_built(*small()), "cortex-m4", **options).save(tmp_path)
    source = "int entry(model_context *n) { return model_run(n); }"
    (tmp_path / "user.c").write_text(f'#include "model.h"\n{source}')
    flags = ["-mcpu=cortex-m4", "-O1", "-ffunction-sections", "-fdata-sections", "-nostartfiles"]

    def image(*sources):
        run([need(ARM_GCC), *flags, "-Wl,--gc-sections,-e,entry", *sources, "-o", "a"], tmp_path)
        listing = run([need("arm-none-eabi-nm"), "-S", "a"], tmp_path).splitlines()
        return {words[3] for words in map(str.split, listing) if len(words) == 4}

    symbols = image(*tmp_path.glob("*.c"))
    assert "model_run" in symbols
    unwanted = ("_step", "stages", "_info", "all.", "quantize", "self_test", "aton", "set_output")
    assert not [name for name in symbols if any(word in name.lower() for word in unwanted)]


STEPPING = """
#undef model_run
int model_run(model_context *net)
{
    model_stepper stepper = {0};
    int status;
    while ((status = model_step(net, &stepper)) == MODEL_MORE) continue;
    return status;
}
"""


@pytest.mark.parametrize("optimize", ["speed", pytest.param("ram", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("model", ["kws_dscnn_int8", "resnet8_cifar10_int8"])
def test_stepping_adds_under_one_percent(model, optimize):
    path = corpus_path(f"models/mlperf/{model}.tflite")
    options = {"name": "model", "optimize": optimize, "cc": need(ARM_GCC)}
    build = nnkiln.compile(nnkiln.load(path), "cortex-m4", **options)
    source = "#define model_run whole_run\n" + build.files["model.c"] + STEPPING
    program = replace(build.program, files={**build.files, "model.c": source})
    whole, stepped = (
        each.profile().instructions for each in (build, replace(build, program=program))
    )
    print(f"stepping adds {100 * (stepped / whole - 1):.2f}%")
    assert whole < stepped < 1.01 * whole
