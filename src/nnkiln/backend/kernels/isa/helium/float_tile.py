"""The float tile: three pixels by eight channels, each value times a vector of weights."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.isa.helium.assembler import (
    VECTOR_BYTES,
    WORD_LANES,
    Cursor,
    Helium,
    load,
)
from nnkiln.backend.kernels.isa.helium.requantizer import clamp
from nnkiln.backend.kernels.isa.helium.tile import Section
from nnkiln.backend.kernels.requantizers.lane_scaling import octets
from nnkiln.backend.lowering import core
from nnkiln.ir import Array

FLOAT_PIXELS, FLOAT_VECTORS = 3, 2
FLOAT32 = np.dtype(np.float32)

_CONVERSIONS = {"float16": "vcvtb.f32.f16", "int8": "vcvt.f32.s32"}


def pack_floats(op: core.FloatWeighted, matrix: Array, channels: Array) -> Array:
    """For each row of `channels`: their weights a tap at a time, then each vector's constants."""
    weights = matrix[channels].swapaxes(1, 2)
    parts = [octets(weights, weights.dtype.newbyteorder("<").str)]
    for lanes in np.hsplit(channels, channels.shape[1] // WORD_LANES):
        parts += [octets(c[lanes], "<f4") for c in (op.scales, op.bias) if c is not None]
    return np.hstack(parts)


def load_weights(asm: Helium, op: core.FloatWeighted, vector: Register, weights: Register) -> None:
    dtype = op.weights.dtype
    asm.emit(load(dtype, 4), vector, f"[{weights}]", WORD_LANES * dtype.itemsize)
    if dtype != FLOAT32:
        asm.emit(_CONVERSIONS[dtype.name], vector, vector)


def scale_and_bias(
    asm: Helium, op: core.FloatWeighted, sums: list[Register], constant: Register, weights: Register
) -> None:
    """Finish vectors of the same four channels, but for the clamp."""
    for mnemonic in ["vmul.f32"] * (op.scales is not None) + ["vadd.f32"]:
        asm.emit("vldrw.u32", constant, f"[{weights}]", VECTOR_BYTES)
        for vector in sums:
            asm.emit(mnemonic, vector, vector, constant)


def pack_section(op: core.FloatConvolution, matrix: Array, section: Section) -> Array:
    firsts = section.firsts(len(matrix), op.groups)
    lanes = np.minimum(np.arange(section.vectors * WORD_LANES), section.channels - 1)
    return pack_floats(op, matrix, firsts[:, None] + lanes).reshape(op.groups, -1).view("<u4")


def float_tile_routine(
    op: core.FloatConvolution, section: Section, pixels: int, pitches: tuple[int, int]
) -> Routine:
    asm = Helium("const float *pixel0", "const uint32_t *weights", "float *output")
    source, weights, output = asm.arguments
    pointers = [source, *(asm.register(f"pixel{index}") for index in range(1, pixels))]
    values = [asm.registers(f"value{index}_", 2) for index in range(pixels)]
    factors = asm.vectors("factor", 2)
    sums = [asm.vectors(f"sums{index}_", section.vectors) for index in range(pixels)]
    length, spare = int(op.weights[0].size), values[0][0]

    def multiply(count: int) -> None:
        for index in range(count):
            for column, vectors in enumerate(zip(*sums, strict=True)):
                factor = factors[(index * section.vectors + column) % 2]
                load_weights(asm, op, factor, weights)
                for vector, pointer, pair in zip(vectors, pointers, values, strict=True):
                    if index == column == 0:
                        mnemonic = "ldrd" if count == 2 else "ldr"
                        asm.emit(mnemonic, *pair[:count], f"[{pointer}]", 4 * count)
                    asm.emit("vfma.f32", vector, factor, pair[index])

    for index, pointer in enumerate(pointers[1:], start=1):
        asm.offset(pointer, index * pitches[0], source)
    results = [vector for vectors in sums for vector in vectors]
    with asm.rounds(section.rounds, asm.register("rounds_left")):
        for vector in results:
            asm.fill(vector, 0, FLOAT32, spare)
        if length > 1:
            with asm.hardware_loop(length // 2):
                multiply(2)
        multiply(length % 2)
        for alike in zip(*sums, strict=True):
            scale_and_bias(asm, op, list(alike), factors[0], weights)
        clamp(asm, results, op.activation.bounds, FLOAT32, factors[0], spare)
        if rest := section.channels % WORD_LANES:
            asm.mask(rest, 4, spare)
        cursor = Cursor(asm, output)
        for pixel, vectors in enumerate(sums):
            for column, vector in enumerate(vectors):
                address = cursor.at(pixel * pitches[1] + column * VECTOR_BYTES, 4)
                asm.masked("vstrw.32", vector, address, when=rest > 0 and vector == vectors[-1])
        if section.rounds > 1:
            cursor.move(4 * section.channels)
            for pointer in pointers:
                asm.offset(pointer, -4 * length)
    summary = (
        f"{pixels} x {length} floats times the weights of "
        f"{section.rounds * section.channels} channels, {section.channels} at a time."
    )
    return asm.finish("float_tile", summary)
