"""The parts of Caffe's messages that inference needs, as protobuf classes built at run time.

The text form goes by names, and the binary form by numbers. So each has a schema of its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Fields = Mapping[str, Any]
"""By a field's name, an example of its value, which is its default.

A dictionary is a message, and a list repeats its item. A tuple names the members of an
enumeration from 0, the first being the default. A name may end with "=" and the field's number.
"""

_FIELD = descriptor_pb2.FieldDescriptorProto
_TYPES = {
    bool: _FIELD.TYPE_BOOL,
    int: _FIELD.TYPE_INT32,
    float: _FIELD.TYPE_FLOAT,
    str: _FIELD.TYPE_STRING,
    bytes: _FIELD.TYPE_BYTES,
    complex: _FIELD.TYPE_DOUBLE,
}
_DOUBLE = 0j

_SHAPE = {"dim": [0]}
_SIDES = {f"{name}_{side}": 0 for name in ("kernel", "stride", "pad") for side in "hw"}
_AFFINE = {"scale": 1.0, "shift": 0.0}
_RULE = {"phase": ("TRAIN", "TEST"), "stage": [""], "not_stage": [""], "min_level": 0}
_CODING = ("CORNER", "CENTER_SIZE", "CORNER_SIZE")

SETTINGS: dict[str, Fields] = {
    "argmax_param": {"out_max_val": False, "top_k": 1, "axis": 0},
    "batch_norm_param": {"eps": 1e-5, "scale_bias": False, "use_global_stats": True},
    "bias_param": {"axis": 1, "num_axes": 1},
    "clip_param": {"min": 0.0, "max": 0.0},
    "concat_param": {"axis": 1, "concat_dim": 1},
    "convolution_param": {
        **{"num_output": 0, "bias_term": True, "group": 1, "axis": 1, **_SIDES},
        **{name: [0] for name in ("kernel_size", "stride", "pad", "dilation")},
    },
    "crop_param": {"axis": 2, "offset": [0]},
    "detection_output_param": {
        **{"num_classes": 0, "share_location": True, "background_label_id": 0, "clip": False},
        **{"code_type": _CODING, "variance_encoded_in_target": False},
        **{"keep_top_k": -1, "confidence_threshold": -1.0},
        "nms_param": {"nms_threshold": 0.3, "top_k": -1, "eta": 1.0},
    },
    "dropout_param": {"dropout_ratio": 0.5, "scale_train": True},
    "eltwise_param": {"operation": ("SUM", "PROD", "MAX"), "coeff": [0.0]},
    "elu_param": {"alpha": 1.0},
    "exp_param": {"base": -1.0, **_AFFINE},
    "flatten_param": {"axis": 1, "end_axis": -1},
    "inner_product_param": {"num_output": 0, "bias_term": True, "axis": 1, "transpose": False},
    "input_param": {"shape": [_SHAPE]},
    "log_param": {"base": -1.0, **_AFFINE},
    "lrn_param": {
        **{"local_size": 5, "alpha": 1.0, "beta": 0.75, "k": 1.0},
        "norm_region": ("ACROSS_CHANNELS", "WITHIN_CHANNEL"),
    },
    "norm_param": {"across_spatial": True, "channel_shared": True, "eps": 1e-10},
    "permute_param": {"order": [0]},
    "pooling_param": {
        **{"pool": ("MAX", "AVE", "STOCHASTIC"), "kernel_size": 0, "stride": 1, "pad": 0, **_SIDES},
        **{"global_pooling": False, "round_mode": ("CEIL", "FLOOR"), "ceil_mode": True},
    },
    "power_param": {"power": 1.0, **_AFFINE},
    "prelu_param": {"channel_shared": False},
    "prior_box_param": {
        **{name: [0.0] for name in ("min_size", "max_size", "aspect_ratio", "variance")},
        **{"flip": True, "clip": False, "offset": 0.5, "img_size": 0, "img_h": 0, "img_w": 0},
        **{"step": 0.0, "step_h": 0.0, "step_w": 0.0},
    },
    "relu_param": {"negative_slope": 0.0},
    "reshape_param": {"shape": _SHAPE, "axis": 0, "num_axes": -1},
    "scale_param": {"axis": 1, "num_axes": 1, "bias_term": False},
    "shuffle_channel_param": {"group": 1},
    "slice_param": {"axis": 1, "slice_dim": 1, "slice_point": [0]},
    "softmax_param": {"axis": 1},
    "swish_param": {"beta": 1.0},
    "threshold_param": {"threshold": 0.0},
    "tile_param": {"axis": 1, "tiles": 0},
}
"""A field within these that is neither listed nor inert may change what the layer computes."""

INERT = {
    *("engine", "filler", "weight_filler", "bias_filler", "scale_filler", "force_nd_im2col"),
    *("moving_average_fraction", "stable_prod_grad", "cudnn_convolution_algo_seeker"),
    *("conv_algos_override", "save_output_param", "visualize", "visualize_threshold", "save_file"),
}
"""Fields that bear only on training, speed or logging."""

V1_KINDS = {
    **{"ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "BNLL": "BNLL", "LRN": "LRN", "MVN": "MVN"},
    **{"RELU": "ReLU", "TANH": "TanH", "SOFTMAX_LOSS": "SoftmaxWithLoss", "HDF5_DATA": "HDF5Data"},
    "HDF5_OUTPUT": "HDF5Output",
    **{
        name: name.title().replace("_", "")
        for names in (
            "ACCURACY CONCAT CONTRASTIVE_LOSS CONVOLUTION DATA DECONVOLUTION DROPOUT DUMMY_DATA",
            "ELTWISE EUCLIDEAN_LOSS EXP FLATTEN HINGE_LOSS IM2COL IMAGE_DATA INFOGAIN_LOSS",
            "INNER_PRODUCT MEMORY_DATA MULTINOMIAL_LOGISTIC_LOSS NONE POOLING POWER SIGMOID",
            "SIGMOID_CROSS_ENTROPY_LOSS SILENCE SLICE SOFTMAX SPLIT THRESHOLD WINDOW_DATA",
        )
        for name in names.split()
    },
}
"""Until 2015 a layer's type was a member of an enumeration."""

_LAYER = {
    **{"name": "", "bottom": [""], "top": [""], "include": [_RULE], "exclude": [_RULE]},
    **SETTINGS,
    "memory_data_param": {"channels": 0, "height": 0, "width": 0},
    "image_data_param": {"new_height": 0, "new_width": 0},
    "transform_param": {
        **{"scale": 1.0, "crop_size": 0, "mean_file": "", "mean_value": [0.0]},
        "resize_param": {"height": 0, "width": 0},
    },
}
_TEXT = {
    **{"input": [""], "input_dim": [0], "input_shape": [_SHAPE]},
    "layer": [{**_LAYER, "type": ""}],
    "layers": [{**_LAYER, "type": tuple(V1_KINDS)}],
}

_BLOB = {
    **{"num=1": 0, "channels=2": 0, "height=3": 0, "width=4": 0, "shape=7": {"dim=1": [0]}},
    **{"data=5": [0.0], "double_data=8": [_DOUBLE]},
    # NVIDIA's and TI's Caffe store bytes, of doubles, floats or halves.
    **{"raw_data_type=10": 1, "raw_data=12": b""},
}
_BINARY = {
    "layer=100": [{"name=1": b"", "blobs=7": [_BLOB]}],
    "layers=2": [{"name=4": b"", "blobs=6": [_BLOB], "v0=1": {"name=1": b"", "blobs=50": [_BLOB]}}],
}


def text_message() -> Any:
    return _message_class("Text")()


def binary_message() -> Any:
    return _message_class("Binary")()


@cache
def _message_class(name: str) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name=f"{name}.proto", package="caffe")
    _describe(file.message_type.add(name=name), {"Text": _TEXT, "Binary": _BINARY}[name])
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"caffe.{name}"))


def _describe(message: Any, fields: Fields) -> None:
    for position, (key, example) in enumerate(fields.items(), 1):
        name, _, number = key.partition("=")
        repeated = isinstance(example, list)
        value = example[0] if repeated else example
        field = message.field.add(name=name, number=int(number or position))
        field.label = _FIELD.LABEL_REPEATED if repeated else _FIELD.LABEL_OPTIONAL
        if isinstance(value, dict):
            field.type, field.type_name = _FIELD.TYPE_MESSAGE, name.title()
            _describe(message.nested_type.add(name=field.type_name), value)
        elif isinstance(value, tuple):
            field.type, field.type_name = _FIELD.TYPE_ENUM, name.title()
            members = message.enum_type.add(name=field.type_name).value
            for code, member in enumerate(value):
                members.add(name=member, number=code)
        else:
            field.type = _TYPES[type(value)]
            if value and not repeated:
                field.default_value = str(value).lower()


def member(message: Any, field: str) -> str:
    """The name of an enumerated field's value."""
    members = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(members[getattr(message, field)].name)
