"""The Fourier transform and a whole front end, in modelled cycles, beside CMSIS-DSP."""

import tempfile
from pathlib import Path

import numpy as np

import nnkiln
from benchmarks.tables import GCC, models_folder, print_table
from nnkiln.formats import network as net
from nnkiln.formats.network.fourier import framed_transform
from nnkiln.formats.tflite import write
from nnkiln.passes import fuse_front_end

CMSIS_FFT = {256: 13_830, 512: 30_230, 1024: 56_161}
CMSIS_MFCC = (48_069, 36_484, 9_178)
"""CMSIS-DSP ec1bb75, in the best of its builds by GCC 12 and Clang 22, timed by the same rules. The
MFCC is put together from its parts, since arm_mfcc_f32 does more than this front end needs."""

AUDIO = models_folder().parent / "cases" / "audio"


def graph_of(shape, build):
    network = net.Network()
    x = net.placeholder(network, "x", shape, np.float32)
    return fuse_front_end(net.finish(network, [x], [("y", build(x))]))


def transform(length, powers=False):
    def build(x):
        window = np.hanning(length + 2)[1:-1] if powers else np.ones(length)
        parts = framed_transform(x, length, window, length)
        return net.reduce("SUM", parts * parts, [-1]) if powers else parts

    return nnkiln.Model(Path("fft"), graph_of((1, length), build))


def one_frame():
    """MLPerf's keyword features, for a single frame."""
    with tempfile.TemporaryDirectory() as folder:
        model, front = Path(folder, "frame.tflite"), Path(folder, "frame.toml")
        model.write_bytes(write(graph_of((1, 10), lambda x: x)))
        front.write_text((AUDIO / "mlperf_kws.toml").read_text().replace('"peak"', '"unit"'))
        return nnkiln.load(model, front_end=front)


def measure(model, target="cortex-m4"):
    return nnkiln.compile(model, target, cc=None if target == "cortex-m55" else GCC).profile()


def without_stalls(profile):
    return profile.estimated_cycles - profile.estimated_stall_cycles


def rows():
    for length, theirs in CMSIS_FFT.items():
        ours = measure(transform(length))
        yield f"Real FFT of {length:,}", theirs, without_stalls(ours), ours.flash_bytes
    frame = one_frame()
    m4, m7, m55 = (measure(frame, f"cortex-{core}") for core in ("m4", "m7", "m55"))
    yield "One MFCC frame", CMSIS_MFCC[0], without_stalls(m4), m4.flash_bytes
    yield "The same on the STM32H7A3", CMSIS_MFCC[1], m7.estimated_cycles, m7.flash_bytes
    yield "The same in M55 instructions", CMSIS_MFCC[2], m55.instructions, m55.flash_bytes
    powers = measure(transform(400, powers=True))
    yield "A 400-point power spectrum", "-", without_stalls(powers), powers.flash_bytes
    whole = measure(nnkiln.load(AUDIO / "kws_raw_audio_mixed.tflite"))
    yield "A second of sound to its keyword", "-", without_stalls(whole), whole.flash_bytes


if __name__ == "__main__":
    print_table(["Cycles", "CMSIS-DSP", "nnkiln", "Its flash"], rows())
