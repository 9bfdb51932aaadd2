"""The generated C as firmware uses it, against drivers declared as the vendors' headers do."""

import subprocess
from dataclasses import replace

import pytest

import nnkiln
from nnkiln.execute.devices import DeviceError
from nnkiln.execute.toolchains.commands import ZIG
from nnkiln.support.errors import InputError
from tests.support.builder import Builder
from tests.support.corpus import corpus_path
from tests.support.npus import as_neutron, load

MAIN = """
#include <stdint.h>
#include <stdio.h>
#include "net.h"

static net_arena arena;
static int failure;

static int inside(const void *start, size_t bytes)
{
    return (const uint8_t *)start >= arena.bytes
        && (const uint8_t *)start + bytes <= arena.bytes + sizeof arena;
}

static void clean(void *start, size_t bytes) { putchar(inside(start, bytes) ? 'c' : '!'); }
static void invalidate(void *start, size_t bytes) { putchar(inside(start, bytes) ? 'i' : '!'); }

%s

int main(void)
{
    const net_cache cache = {clean, invalidate};
    net_context net;

    if (net_init(&net, &arena)) return 1;
    net_set_cache(&net, &cache);
    if (net_run(&net)) return 2;
    failure = -7;
    putchar(' ');
    if (net_run(&net) != NET_ERROR_DRIVER || net_driver_status(&net) != -7) return 3;
    return 0;
}
"""

ETHOS_U = """
struct ethosu_driver { int unused; };
static struct ethosu_driver only;
struct ethosu_driver *ethosu_reserve_driver(void) { putchar('('); return &only; }
void ethosu_release_driver(struct ethosu_driver *drv) { putchar(drv == &only ? ')' : '!'); }

int ethosu_invoke_v3(struct ethosu_driver *drv, const void *data, const int size,
                     uint64_t *const bases, const size_t *sizes, const int count, void *user)
{
    const int sound = drv == &only && !user && count == 2 && size % 4 == 0
        && *(const char *)data == 'C' && ((uintptr_t)data | bases[0] | bases[1]) % 32 == 0
        && inside((void *)(uintptr_t)bases[1], sizes[1]);
    putchar(sound ? 'R' : '!');
    return failure;
}
"""

NEUTRON = """
typedef struct { const void *microcode, *weights, *kernels; uint32_t timeoutSeconds;
                 const char *subgraphName; } NeutronModelConfig;
typedef struct { const void **inputs; void **outputs; void *scratch, *scratchWeights; }
    NeutronDataConfig;

int32_t neutronInit(void) { putchar('I'); return 0; }
size_t neutronGetModelContextSize(void) { return 100; }
int32_t neutronModelUnprepare(void *handle) { putchar(handle ? ')' : '!'); return 0; }

int32_t neutronModelPrepare(const NeutronModelConfig *model, void **handle)
{
    const int sound = *(const char *)model->microcode == 'n' && *(const char *)model->weights == 7
        && model->kernels && model->timeoutSeconds && !model->subgraphName && inside(*handle, 100);
    putchar(sound ? '(' : '!');
    return 0;
}

int32_t neutronRunBlocking(void *handle, const NeutronDataConfig *data)
{
    const int sound = handle && inside(data->inputs[0], 75) && inside(data->outputs[0], 125)
        && inside(data->scratch, 1001) && data->outputs[1] == data->scratch;
    putchar(sound ? 'R' : '!');
    return failure;
}
"""


def convolution():
    b = Builder()
    b.conv(b.input((1, 5, 5, 3)), 5)
    return b.tflite()


@pytest.mark.parametrize(
    ("model", "npu", "driver", "calls"),
    [
        (convolution(), "ethos-u55-32", ETHOS_U, "c(R)i c(R)"),
        (as_neutron(convolution()), None, NEUTRON, "Iccc(R)i ccc(R)"),
    ],
    ids=["ethos-u", "neutron"],
)
def test_the_cache_is_kept_and_a_drivers_error_reaches_the_caller(
    model, npu, driver, calls, tmp_path
):
    nnkiln.compile(load(model), "portable", name="net", npu=npu).save(tmp_path)
    (tmp_path / "main.c").write_text(MAIN % driver)
    sources = ["main.c", "net.c", "net_weights.c"]
    command = [*ZIG, "cc", "-std=c99", "-Wall", "-Wextra", "-Werror", *sources, "-o", "main.exe"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main.exe"], capture_output=True, text=True, check=True)
    assert printed.stdout == calls


@pytest.mark.parametrize(
    ("name", "npu"),
    [
        ("cifarnet_quant_int8", "neutron-mcxn"),
        ("mcxn947_kws", "neutron-mcxn"),
        ("rt700_ds_cnn_s", "neutron-rt700"),
    ],
)
def test_nxps_files_satisfy_the_stand_in_and_are_not_said_to_run(name, npu):
    model = nnkiln.load(corpus_path(f"models/nxp/{name}_npu.tflite"))
    build = nnkiln.compile(model, "cortex-m33", cflags="-Wall -Wextra -Werror")
    report = build.report(build.profile())
    assert [each["device"] for each in report["groups"][-2:]] == [npu, "cortex-m33"]
    assert report["static_bytes"] == 0
    # The driver that matches the oldest file lacks this function.
    asks = "neutronGetModelContextSize" in build.files[f"{build.name}.c"]
    assert asks == (name != "mcxn947_kws")
    for action in (build.verify, build.open):
        with pytest.raises(InputError, match="cannot execute Neutron microcode"):
            action()


def test_buffers_that_later_converters_add_are_passed():
    model = load(as_neutron(convolution(), extras=("NeutronProfile", "NeutronDebug")))
    build = nnkiln.compile(model, "cortex-m33")
    assert "{output, scratch, scratch + 1024, scratch}" in build.files["model.c"]
    assert build.profile().instructions < 500


@pytest.mark.parametrize(
    ("npu", "old", "new", "message"),
    [
        (None, "(int)neutronInit()", "0", "before neutronInit"),
        (None, "= {input}", "= {input + 1}", "multiple of 16|overlap"),
        (None, "{output, scratch}", "{scratch, scratch}", "overlap"),
        ("ethos-u55-32", "(uintptr_t)output1}", "(uintptr_t)output1 + 16}", "multiple of 32"),
        ("ethos-u55-32", "sizes, 2)", "sizes, 1)", "outside region 1"),
    ],
)
def test_the_stand_ins_catch_a_wrong_call(npu, old, new, message):
    model = load(convolution() if npu else as_neutron(convolution()))
    build = nnkiln.compile(model, "cortex-m33", npu=npu)
    assert old in build.files["model.c"]
    files = {**build.files, "model.c": build.files["model.c"].replace(old, new)}
    with pytest.raises(DeviceError, match=message):
        replace(build, program=replace(build.program, files=files)).profile()
