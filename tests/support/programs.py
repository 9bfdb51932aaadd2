"""Small C programs around generated code, built and run as a user would."""

import subprocess

import numpy as np

from tests.execute.toolchains.installed import need
from tests.support.builder import Builder
from tests.support.oracles import tflite_micro

STRICT = ("-Wall", "-Wextra", "-Wshadow", "-Wvla", "-Wcast-align", "-Werror")

PRELUDE = r"""
#include <stdio.h>
#include <string.h>
#define CHECK(truth) do { if (!(truth)) { puts("failed: " #truth); return 1; } } while (0)
static inline void fill(void *pixels, int count, int factor)
{
    for (int i = 0; i < count; ++i) ((signed char *)pixels)[i] = (signed char)(i * factor);
}
static inline void show(const void *scores, int count)
{
    for (int i = 0; i < count; ++i) printf("%d ", ((const signed char *)scores)[i]);
    puts("");
}
"""


def run(command, folder, status=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def printed_by(source, folder, *flags):
    """Build `source` with every C file in the folder, and give each line's numbers."""
    (folder / "main.c").write_text(PRELUDE + source)
    sources = sorted(folder.glob("*.c"))
    run([need("gcc"), "-std=c99", "-pedantic", *STRICT, *flags, *sources, "-o", "main"], folder)
    return numbers(run([folder / "main"], folder))


def numbers(text):
    return [[int(word) for word in line.split()] for line in text.splitlines()]


def small_model(seed=0, name=None):
    """189 inputs and 5 outputs, which do not saturate."""
    b = Builder(seed)
    x = b.conv(b.input((1, 9, 7, 3), name=name), 8, activation="relu", name=name)
    return b, b.dense(b.depthwise(x), 5, name=name)


def filled_answer(model, factor):
    """What TFLite Micro gives for the input that `fill` makes."""
    builder, output = model
    (like,) = builder.random_inputs()
    pixels = (np.arange(like.size) * factor).astype(np.int8).reshape(like.shape)
    return tflite_micro(builder.tflite(output), [pixels])[0].ravel().tolist()
