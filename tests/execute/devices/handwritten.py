"""A two-layer model in handwritten C, into which tests can plant what the compiler never would.

Layer 0 adds 3 to each of 16 bytes, and layer 1 reverses them.
"""

import numpy as np

from nnkiln.backend.codegen.program import Program, Region, StepSummary, Trace
from nnkiln.ir import Graph, Tensor
from nnkiln.targets import find_target

HEADER = """
#include <stddef.h>
#include <stdint.h>
typedef struct { void *arena; } toy_memory;
typedef struct { int8_t *arena; } toy_context;
int toy_init_with(toy_context *net, const toy_memory *memory);
void *toy_input(toy_context *net, int index);
const void *toy_output(const toy_context *net, int index);
int toy_run(toy_context *net);
"""

SOURCE = """
#include "toy.h"
#ifndef TOY_TRACE
#define TOY_TRACE(step, row, pointer, bytes)
#endif
extern const int8_t toy_offset[1000];
/* definitions */
static __attribute__((noinline)) void add(int8_t *arena)
{
    for (int i = 0; i < 16; i++) arena[16 + i] = (int8_t)(arena[i] + toy_offset[0]);
    TOY_TRACE(0, 0, arena + 16, 16);
}
static __attribute__((noinline)) void reverse(int8_t *arena)
{
    for (int i = 0; i < 16; i++) arena[i] = arena[31 - i];
    /* planted */
    TOY_TRACE(1, 0, arena, 16);
}
int toy_init_with(toy_context *net, const toy_memory *memory)
{
    net->arena = memory->arena;
    return 0;
}
void *toy_input(toy_context *net, int index) { (void)index; return net->arena; }
const void *toy_output(const toy_context *net, int index) { (void)index; return net->arena; }
int toy_run(toy_context *net)
{
    add(net->arena);
    reverse(net->arena);
    return 0;
}
"""

WEIGHTS = '#include "toy.h"\nconst int8_t toy_offset[1000] = {3};\n'

SAMPLE = np.arange(16, dtype=np.int8).reshape(1, 16)
EXPECTED = SAMPLE[:, ::-1] + 3


def toy(planted="", definitions=""):
    """The model, with `planted` as the last statement of layer 1."""
    source = SOURCE.replace("/* planted */", planted).replace("/* definitions */", definitions)
    x, y, z = (Tensor(name, (1, 16), np.dtype(np.int8)) for name in "xyz")
    steps = tuple(
        StepSummary(
            function=name,
            layers=(index,),
            kernel="handwritten",
            fallback=None,
            macs=0,
            group=index,
            ram_bytes=32,
            symbols=(name,),
            flash_bytes=0,
            instructions=0,
            time=None,
            trace=Trace(tensor, (1, 1, 16), (16, 16), None, tensor.dtype),
        )
        for index, (name, tensor) in enumerate([("add", y), ("reverse", z)])
    )
    return Program(
        name="toy",
        graph=Graph((x,), (z,), ()),
        target=find_target("portable"),
        files={"toy.h": HEADER, "toy.c": source, "toy_weights.c": WEIGHTS},
        inputs=(x,),
        outputs=(z,),
        regions=(Region("arena", 32, 4),),
        context_bytes=8,
        stack_bytes=128,
        flash_bytes=1200,
        instructions=200,
        steps=steps,
    )


def choosing(statements, definitions=""):
    """One model that plants any of `statements`, and the input that chooses each."""
    cases = "".join(f"case {50 + n}: {{ {code} }} break;\n" for n, code in enumerate(statements))
    choices = [np.full_like(SAMPLE, 47 + n) for n in range(len(statements))]
    return toy(f"switch (arena[0]) {{ {cases} }}", definitions), choices


def naked(name, target, instructions):
    """A function of these instructions, which is given the arena."""
    thumb = target.startswith("cortex")
    body = f".syntax unified; {instructions}; bx lr" if thumb else f"{instructions}; ret"
    return f'__attribute__((naked, noinline)) void {name}(void *a) {{ __asm__("{body}"); }}'
