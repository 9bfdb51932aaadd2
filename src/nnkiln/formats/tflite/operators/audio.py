"""The Signal library's audio front end."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import custom
from nnkiln.formats.tflite.draft import Exporter
from nnkiln.formats.tflite.layer import Imported, Importer, Layer
from nnkiln.formats.tflite.operators.custom import Settings
from nnkiln.ir import Array, Operator, Tensor
from nnkiln.ir.ops import filter_bank, spectrum

_INT32_MAX = 2**31 - 1
_LONGEST_FFT = 2**15


def _typed(layer: Layer, position: int, dtype: str) -> Tensor:
    tensor = layer.input(position)
    if tensor.dtype != dtype:
        raise ValueError(f"its input {position} is {tensor.dtype}, not {dtype}")
    return tensor


def _table(layer: Layer, position: int) -> Array:
    _typed(layer, position, "int16")
    return np.ravel(np.asarray(layer.constant(position, "filters").data))


def read_window(layer: Layer) -> Imported:
    op = spectrum.SignalWindow(Settings(layer).integer("shift", 0, 31))
    return op, (layer.input(0), _typed(layer, 1, "int16"))


def read_auto_scale(layer: Layer) -> Imported:
    if [tensor.dtype.name for tensor in layer.outputs] != ["int16", "int32"]:
        raise ValueError("its outputs are not an int16 frame and an int32 shift")
    return spectrum.AutoScale(), (layer.input(0),)


def read_fft(layer: Layer) -> Imported:
    length = Settings(layer).integer("fft_length", 1, _INT32_MAX)
    if length.bit_count() != 1 or not 4 <= length <= _LONGEST_FFT:
        raise UnsupportedError(f"whose length is no power of two from 4 to {_LONGEST_FFT:,}")
    return spectrum.RealFft(length), (layer.input(0),)


def read_energy(layer: Layer) -> Imported:
    bounds = (Settings(layer).integer(name, 0, _INT32_MAX) for name in ("start_index", "end_index"))
    return spectrum.Energy(*bounds), (layer.input(0),)


def read_filter_bank(layer: Layer) -> Imported:
    count = Settings(layer).integer("num_channels", 1, 2**15) + 1
    falling, rising, *columns = (_table(layer, position) for position in range(1, 6))
    if any(column.size < count for column in columns):
        raise ValueError(f"it describes fewer than {count} bands")
    bands = np.column_stack([column[:count] for column in columns])
    return filter_bank.FilterBank(falling, rising, bands), (layer.input(0),)


def read_square_root(layer: Layer) -> Imported:
    return filter_bank.SquareRoot(), (layer.input(0), _typed(layer, 1, "int32"))


def read_subtraction(layer: Layer) -> Imported:
    settings, signal = Settings(layer), layer.input(0)
    settings.integer("num_channels", signal.size, signal.size)

    def share(name: str) -> int:
        return settings.integer(name, 0, _INT32_MAX)

    op = filter_bank.SpectralSubtraction(
        (share("smoothing"), share("alternate_smoothing")),
        (share("one_minus_smoothing"), share("alternate_one_minus_smoothing")),
        share("min_signal_remaining"),
        settings.integer("spectral_subtraction_bits", 0, 63),
        settings.integer("smoothing_bits", 0, 31),
        bool(settings.real("clamping")),
    )
    return op, (signal, layer.memory(Tensor(f"{signal.name}/noise", signal.shape, signal.dtype)))


def read_gain_control(layer: Layer) -> Imported:
    op = filter_bank.GainControl(Settings(layer).integer("snr_shift", 0, 63))
    return op, (layer.input(0), _typed(layer, 1, "uint32"), _typed(layer, 2, "int16"))


def read_logarithm(layer: Layer) -> Imported:
    settings = Settings(layer)
    shift = settings.integer("input_correction_bits", 0, 31)
    op = filter_bank.Logarithm(shift, settings.integer("output_scale", 0, _INT32_MAX))
    return op, (layer.input(0),)


_TABLE: tuple[tuple[type[Operator], Callable[[Layer], Imported], str, tuple[str, ...]], ...] = (
    (spectrum.SignalWindow, read_window, "int16", ("int16",)),
    (spectrum.AutoScale, read_auto_scale, "int16", ("int16", "int32")),
    (spectrum.RealFft, read_fft, "int16", ("int16",)),
    (spectrum.Energy, read_energy, "int16", ("uint32",)),
    (filter_bank.FilterBank, read_filter_bank, "uint32", ("uint64",)),
    (filter_bank.SquareRoot, read_square_root, "uint64", ("uint32",)),
    (filter_bank.SpectralSubtraction, read_subtraction, "uint32", ("uint32",)),
    (filter_bank.GainControl, read_gain_control, "uint32", ("uint32",)),
    (filter_bank.Logarithm, read_logarithm, "uint32", ("int16",)),
)
IMPORTERS = {
    custom(op.name): Importer(read, tuple((given, each) for each in made))
    for op, read, given, made in _TABLE
}
EXPORTERS: dict[type[Operator], Exporter] = {}
