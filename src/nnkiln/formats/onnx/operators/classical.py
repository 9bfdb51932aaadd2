"""The `ai.onnx.ml` operators but for trees: linear models, SVMs and the preparing of features."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import (
    Value,
    apply,
    clip,
    concatenate,
    first_position,
    matmul,
    pad_axis,
    reduce,
    softmax,
    take,
    where,
)
from nnkiln.formats.onnx.container import Wide
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.onnx.schemas import CLASSICAL
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir import Array, Tensor
from nnkiln.ir.ops.classical import PairwiseCoupling

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_MOST_EXPANDED = 50
"""Past this exponent, a squared distance that is multiplied out loses too many digits."""


def numbers(layer: Layer, name: str, dtype: DTypeLike = np.float32) -> Array:
    """An attribute that is a list or a tensor. It is empty if it is left out."""
    given: Any = layer.get(f"{name}_as_tensor", layer.get(name, ()))
    if isinstance(given, Wide) and dtype is np.float64:
        return given.unrounded.ravel()
    return np.ravel(np.asarray(given.data if isinstance(given, Tensor) else given, dtype))


def rows_of(layer: Layer) -> Value:
    if layer.x.rank not in (1, 2):
        raise ValueError(f"its input of shape {layer.x.shape} is not rows of features")
    return layer.x.ranked(2).astype(np.float32)


def _matrix(layer: Layer, name: str, rows: int, columns: int) -> Array:
    values = numbers(layer, name)
    if values.size != rows * columns or not values.size:
        raise ValueError(f"it has {values.size} {name} where {rows} by {columns} are needed")
    return values.reshape(rows, columns)


def plus(scores: Value, layer: Layer, name: str) -> Value:
    """Add one number to each score, if there are any."""
    return (
        scores + _matrix(layer, name, 1, scores.shape[1]) if numbers(layer, name).size else scores
    )


def _times(x: Value, weights: Array) -> Value:
    return matmul(x, x.constant(weights.T))


def transformed(scores: Value, transform: str) -> Value:
    if transform == "PROBIT":
        # Winitzki's approximation of the inverse error function, which onnxruntime uses.
        centred = scores * 2 - 1
        logarithm = apply("LOG", (1 - centred) * (centred + 1))
        middle = logarithm * 0.5 + 2 / (math.pi * 0.147)
        root = apply("SQRT", apply("SQRT", middle * middle - logarithm / 0.147) - middle)
        return root * apply("SIGN", centred) * math.sqrt(2)
    if transform == "SOFTMAX_ZERO":
        return softmax(where(apply("ABS", scores) > 1e-7, scores, -math.inf), -1)
    if transform == "SOFTMAX":
        return softmax(scores, -1)
    return apply("LOGISTIC", scores) if transform == "LOGISTIC" else scores


def post_transform(layer: Layer) -> str:
    return layer.choice("post_transform", *TRANSFORMS)


def class_labels(layer: Layer) -> Array:
    """Text has been numbered by now."""
    labels = np.append(*(numbers(layer, f"classlabels_{n}", np.int64) for n in ("ints", "int64s")))
    if not labels.size:
        raise ValueError("it has no class labels")
    return labels


def _label(layer: Layer, scores: Value) -> Value:
    labels, best = class_labels(layer), first_position("ARG_MAX", scores, 1)
    if scores.shape[1] != labels.size:
        raise ValueError(f"it has {scores.shape[1]} scores for {labels.size} classes")
    return (
        best if (labels == np.arange(labels.size)).all() else take(best.constant(labels), best, 0)
    )


def classified(layer: Layer, scores: Value, signed: bool = True) -> list[Value]:
    """One score for two classes is the second's: a margin if `signed`, and else a probability."""
    if scores.shape[1] == 1 and class_labels(layer).size == 2:
        scores = concatenate([-scores if signed else 1 - scores, scores], 1)
    return [_label(layer, scores), transformed(scores, post_transform(layer))]


def _linear(layer: Layer, offsets: str) -> Value:
    x = rows_of(layer)
    count = max(numbers(layer, "coefficients").size // x.shape[1], 1)
    scores = _times(x, _matrix(layer, "coefficients", layer.get("targets", count), x.shape[1]))
    if offsets == "rho":
        return scores + float(numbers(layer, "rho")[0])
    return plus(scores, layer, offsets)


def _kernels(layer: Layer, count: int) -> Value:
    """Of each row with each support vector."""
    x = rows_of(layer)
    vectors = _matrix(layer, "support_vectors", count, x.shape[1])
    gamma, offset, degree = layer["kernel_params"] or (0, 0, 0)
    kind = layer.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    if kind == "RBF":
        centre = vectors.mean(0)
        squares = gamma * ((vectors - centre).astype(float) ** 2).sum(1)
        if squares.max() > _MOST_EXPANDED:
            gaps = apply("SQUARED_DIFFERENCE", x.unsqueeze(1), vectors)
            return apply("EXP", reduce("SUM", gaps, [2]) * -gamma)
        x = x - centre
        products = _times(x, 2 * gamma * (vectors - centre)) - squares
        return apply("EXP", products - reduce("SUM", x * x, [1], True) * gamma)
    if kind == "LINEAR":
        return _times(x, vectors)
    inner = _times(x, gamma * vectors) + offset
    if kind == "SIGMOID":
        return apply("TANH", inner)
    return layer.scope.call("Pow", [inner, inner.constant(degree)], {})


def read_svm_regressor(layer: Layer) -> Value:
    if count := layer["n_supports"]:
        scores = _times(_kernels(layer, count), _matrix(layer, "coefficients", 1, count))
        scores = plus(scores, layer, "rho")
    else:
        scores = _linear(layer, "rho")
    if layer["one_class"]:
        return where(scores > 0, scores.constant(1), -1)
    return transformed(scores, post_transform(layer))


def read_svm_classifier(layer: Layer) -> list[Value]:
    """Each pair of classes has a margin, from the support vectors of those two."""
    counts, classes = numbers(layer, "vectors_per_class", np.int64), class_labels(layer).size
    if not counts.sum():
        return classified(layer, _linear(layer, "rho"))
    if counts.size != classes or counts.min() < 0:
        raise ValueError(f"its vectors_per_class do not suit {classes} classes")
    check_shape((classes, classes * (classes - 1) // 2), "the table of an SVM's votes")
    coefficients = _matrix(layer, "coefficients", classes - 1, counts.sum())
    kernels, ends = _kernels(layer, counts.sum()), counts.cumsum().tolist()
    spans = map(slice, [0, *ends], ends)
    parts = concatenate([_times(kernels[:, span], coefficients[:, span]) for span in spans], 1)
    first, second = np.triu_indices(classes, 1)
    own, other = first * (classes - 1) + second - 1, second * (classes - 1) + first
    margins = plus(take(parts, own, 1) + take(parts, other, 1), layer, "rho")

    wins = np.equal.outer(np.arange(classes), first) * 1.0
    losses = np.equal.outer(np.arange(classes), second) * 1.0
    votes = _times((margins > 0).astype(np.float32), wins - losses) + losses.sum(1)
    if layer["prob_a"]:
        slopes, offsets = (_matrix(layer, f"prob_{n}", 1, first.size) for n in "ab")
        chances = clip(apply("LOGISTIC", margins * -slopes - offsets), 1e-7, 1 - 1e-7)
        (coupled,) = chances.network.add(PairwiseCoupling(classes), [chances.laid()])
        margins = Value.of(chances.network, coupled)
    elif classes == 2:
        margins = concatenate([-margins, margins], 1)
    return [_label(layer, votes), transformed(margins, post_transform(layer))]


def read_scaler(layer: Layer) -> Value:
    x = layer.x.astype(np.float32)
    offset, scale = (numbers(layer, name) for name in ("offset", "scale"))
    x = x - offset if offset.size else x
    return x * scale if scale.size else x


def read_normalizer(layer: Layer) -> Value:
    x, norm = layer.x.astype(np.float32), layer.choice("norm", "MAX", "L1", "L2")
    sizes = x * x if norm == "L2" else apply("ABS", x)
    length = reduce("REDUCE_MAX" if norm == "MAX" else "SUM", sizes, [-1], True)
    return x / where(length.equals(0), 1, apply("SQRT", length) if norm == "L2" else length)


def _matches(x: Value, key: float) -> Value:
    return apply("NOT_EQUAL", x, x) if math.isnan(key) else x.equals(key)


def read_imputer(layer: Layer) -> Value:
    kind = "float" if layer.x.dtype.kind == "f" else "int64"
    values = numbers(layer, f"imputed_value_{kind}s", layer.x.dtype)
    if values.size not in (1, layer.x.shape[-1]):
        raise ValueError(f"it has {values.size} values for {layer.x.shape[-1]} features")
    return where(_matches(layer.x, layer[f"replaced_value_{kind}"]), values, layer.x)


def read_extractor(layer: Layer) -> Value:
    return take(layer.x.ranked(max(layer.x.rank, 2)), layer.input(1).reshape((-1,)), -1)


def read_one_hot(layer: Layer) -> Value:
    if not layer["cats_int64s"]:
        raise UnsupportedError("on string")
    categories = numbers(layer, "cats_int64s", np.int64)
    return layer.x.astype(np.int64).unsqueeze(-1).equals(categories).astype(np.float32)


def read_label_encoder(layer: Layer) -> Value:
    def side(role: str) -> tuple[Array, str]:
        for kind, dtype in (("int64s", np.int64), ("floats", np.float32), ("tensor", None)):
            if layer[f"{role}_{kind}"] is not None:
                return numbers(layer, f"{role}_{kind}", dtype), kind.removesuffix("s")  # type: ignore[arg-type]
        raise UnsupportedError("on string")

    (keys, _), (values, kind) = side("keys"), side("values")
    if keys.size != values.size or not keys.size:
        raise ValueError(f"it has {keys.size} keys and {values.size} values")
    default = numbers(layer, f"default_{kind}", values.dtype)
    table = np.append(default[:1] if default.size else -(values.dtype.kind != "f"), values)
    x = layer.x.unsqueeze(-1)
    found = x.equals(keys)
    if np.isnan(keys).any():
        missing = apply("LOGICAL_AND", _matches(x, math.nan), np.isnan(keys))
        found = apply("LOGICAL_OR", found, missing)
    numbered = found.astype(np.int32) * np.arange(1, keys.size + 1)
    return take(x.constant(table, values.dtype), reduce("REDUCE_MAX", numbered, [-1]), 0)


def read_vectorizer(layer: Layer) -> Value:
    parts = []
    for value, length in zip(layer.inputs, layer["inputdimensions"] or (), strict=True):
        rows = value.ranked(max(value.rank, 2)).astype(np.float32)
        rows = rows.reshape((rows.shape[0], -1))[:, :length]
        parts.append(pad_axis(rows, 1, 0, length - rows.shape[1]))
    return concatenate(parts, 1)


_IMPORTERS: dict[str, Importer] = {
    "ArrayFeatureExtractor": read_extractor,
    "Binarizer": lambda layer: (layer.x > layer["threshold"]).astype(layer.x.dtype),
    "FeatureVectorizer": read_vectorizer,
    "Imputer": read_imputer,
    "LabelEncoder": read_label_encoder,
    "LinearClassifier": lambda layer: classified(layer, _linear(layer, "intercepts")),
    "LinearRegressor": lambda layer: transformed(
        _linear(layer, "intercepts"), post_transform(layer)
    ),
    "Normalizer": read_normalizer,
    "OneHotEncoder": read_one_hot,
    "Scaler": read_scaler,
    "SVMClassifier": read_svm_classifier,
    "SVMRegressor": read_svm_regressor,
    "ZipMap": lambda layer: layer.x,
}
IMPORTERS = {f"{CLASSICAL}.{name}": importer for name, importer in _IMPORTERS.items()}
