"""Build a described front end from the layers that an exporter would write."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnkiln.formats import network as net
from nnkiln.formats.front_end import filters
from nnkiln.formats.front_end.description import Description
from nnkiln.formats.network import Value
from nnkiln.formats.network.fourier import framed_transform
from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.support.errors import InputError

_FULL_SCALE = 32768
_LEAST_PEAK = 1e-6
_LEAST_POWER = 1e-10
"""The floor under decibels."""


def with_front_end(model: Graph, described: Description) -> Graph:
    """The first input becomes int16 samples. The front end's layers are numbered first."""
    wanted, *others = model.inputs
    if wanted.dtype.kind != "f" and not wanted.quantization:
        raise InputError(f"its features are real numbers, and the model's input is {wanted.dtype}")
    window = filters.window(described)
    mels = None if described.features == "spectrogram" else filters.mel_filters(described)
    margin = len(window) // 2 * described.centre
    samples, transposed = _match(wanted, described, len(window) - 2 * margin)
    network = net.Network()
    audio = net.placeholder(network, "audio", (1, samples), np.int16)
    features = _features(_signal(audio, described, margin), described, window, mels)
    features = features.transpose((0, 2, 1)) if transposed else features
    front = net.finish(network, [audio], [("features", features.reshape(wanted.shape))])

    numbers = {old: new for new, old in enumerate(sorted({n.layers[-1] for n in front.nodes}))}
    nodes = [replace(node, layers=(numbers[node.layers[-1]],)) for node in front.nodes]
    joint = ops.Quantize(None) if wanted.quantization else ops.Reshape(wanted.shape)
    nodes.append(Node(joint, front.outputs, (wanted,), (len(numbers),)))
    first = len(numbers) + 1
    nodes += (replace(n, layers=tuple(first + each for each in n.layers)) for n in model.nodes)
    inputs = (audio.tensor, *others)
    return replace(model, inputs=inputs, nodes=tuple(nodes), sample_rate=described.sample_rate)


def _match(wanted: Tensor, described: Description, span: int) -> tuple[int, bool]:
    """The samples to take, and whether the model has its frames along the last axis."""
    width, lengths = described.width, [length for length in wanted.shape if length > 1]
    frames = wanted.size // width
    if described.samples is not None:
        frames = max((described.samples - span) // described.hop + 1, 0)
    orders = {False: [frames, width], True: [width, frames]}
    preferred = described.like != "tensorflow"
    for transposed in (preferred, not preferred):
        shape = [length for length in orders[transposed] if length > 1]
        if frames * width == wanted.size and (lengths == shape or len(lengths) < 2):
            least = span + (frames - 1) * described.hop
            return described.samples or _roundest(least, described), transposed
    given = "any number of" if described.samples is None else frames
    raise InputError(
        "its features do not match the model's input",
        f"It gives {given} frames of {width} features.",
        f"The input {wanted.name!r} is {'x'.join(map(str, wanted.shape))}.",
    )


def _roundest(least: int, described: Description) -> int:
    """Clips are whole seconds, or tenths of them, and may end in samples that no frame reaches."""
    rate = described.sample_rate
    steps = (rate // parts for parts in (1, 10) if rate % parts == 0)
    lengths = (max(-(-least // step), 1) * step for step in steps)
    return next((n for n in lengths if n < least + described.hop), max(least, 1))


def _layer(value: Value, name: str) -> Value:
    value.network.position += 1
    value.network.name = name
    return value


def _signal(audio: Value, described: Description, margin: int) -> Value:
    """Scaling comes last, since the transform then takes it in and reads int16 samples."""
    signal, step = audio, 1 if described.scale == "int16" else 1 / _FULL_SCALE
    if described.pre_emphasis:
        signal = _layer(signal, "pre_emphasis").astype(np.float32)
        before = net.pad_axis(signal[:, :-1], 1, 1, 0) * described.pre_emphasis
        if described.like == "librosa":
            # Its filter starts from a straight line through the first two samples.
            start = signal[:, 1:2] - signal[:, :1] * 2
            before = net.concatenate([start, before[:, 1:]], 1)
        signal = signal - before
    if margin and described.padding == "reflect":
        if margin >= audio.shape[1]:
            raise InputError(f"centre reflects {margin} samples, and there are {audio.shape[1]}")
        signal = _layer(signal, "centre").moved(ops.MirrorPad(((0, 0), (margin, margin)), False))
    elif margin:
        signal = net.pad_axis(_layer(signal, "centre"), 1, margin, margin)
    if described.scale != "peak":
        return _layer(signal, "spectrum").astype(np.float32) * step
    peak = net.reduce("REDUCE_MAX", _layer(audio, "peak"), [1], keep_dims=True)
    peak = net.apply("MAXIMUM", _layer(peak, "least_peak").astype(np.float32), _LEAST_PEAK / step)
    return _layer(signal, "spectrum").astype(np.float32) / peak


def _features(signal: Value, described: Description, window: Array, mels: Array | None) -> Value:
    parts = framed_transform(signal, described.fft, window, described.hop)
    values = net.reduce("SUM", parts * parts, [-1])
    values = net.apply("SQRT", values) if described.power == 1 else values
    if mels is not None:
        values = net.matmul(values, values.constant(mels.T))
    if described.log_offset is not None:
        values = net.apply("LOG", _layer(values + described.log_offset, "log"))
    elif described.decibels:
        # As the libraries' MFCC does, magnitudes too are taken as powers.
        values = net.apply("MAXIMUM", _layer(values, "decibels"), _LEAST_POWER)
        values = net.apply("LOG", values) * (10 / math.log(10))
        if described.top_db < math.inf:
            top = net.reduce("REDUCE_MAX", _layer(values, "top_db"), [1, 2], keep_dims=True)
            values = net.apply("MAXIMUM", values, top - described.top_db)
    if described.features == "mfcc":
        matrix = _layer(values, "dct").constant(filters.cosine_transform(described).T)
        values = net.matmul(values, matrix)
    mean, std = np.array(described.mean), np.array(described.std)
    return net.apply("MUL", _layer(values, "normalize") - mean, 1 / std)
