"""Layers of every kind, each reading `data` of 1x4x9x11 or an earlier layer."""

from tests.support.caffe import layer, source

DATA = source("data", 1, 4, 9, 11)

LAYERS = [
    layer("Convolution", "conv", "data", convolution="num_output: 4 kernel_size: 3 pad: 1"),
    layer(
        "Convolution",
        "uneven",
        "data",
        convolution="num_output: 6 group: 2 kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 1"
        " pad_h: 0 pad_w: 1 dilation: 2 bias_term: false",
    ),
    layer(
        "Deconvolution",
        "up",
        "data",
        convolution="num_output: 6 group: 2 kernel_size: 4 stride: 2 pad: 1",
    ),
    layer("Crop", "crop", "up", "data", crop="axis: 2 offset: 1 offset: 3"),
    layer("Pooling", "max", "data", pooling="pool: MAX kernel_size: 2 stride: 2"),
    layer(
        "Pooling", "floor", "data", pooling="pool: MAX kernel_size: 2 stride: 2 ceil_mode: false"
    ),
    layer("Pooling", "clipped", "data", pooling="pool: MAX kernel_size: 2 stride: 2 pad: 1"),
    layer("Pooling", "overhang", "data", pooling="pool: AVE kernel_size: 4 stride: 3 pad: 1"),
    layer("Pooling", "mean", "data", pooling="pool: AVE global_pooling: true"),
    layer("Pooling", "peak", "data", pooling="pool: MAX global_pooling: true"),
    layer("LRN", "across", "data", lrn="local_size: 3 alpha: 0.5"),
    layer("LRN", "within", "data", lrn="local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL"),
    layer("BatchNorm", "norm", "data", batch_norm="eps: 0.01"),
    layer("BatchNorm", "nvidia", "data", batch_norm="scale_bias: true"),
    layer("Scale", "scale", "data", scale="bias_term: true"),
    layer("InnerProduct", "dense", "data", inner_product="num_output: 4"),
    layer("Scale", "gate", "data", "dense", scale="axis: 0"),
    layer("Normalize", "unit", "data", norm="across_spatial: false channel_shared: false"),
    layer("Eltwise", "sum", "data", "conv", eltwise="coeff: 2 coeff: -1"),
    layer("Eltwise", "product", "data", "conv", eltwise="operation: PROD"),
    layer("Eltwise", "larger", "data", "conv", eltwise="operation: MAX"),
    layer("ReLU", "leaky", "data", relu="negative_slope: 0.1"),
    layer("Power", "power", "data", power="power: 2 scale: 0.5 shift: 1"),
    layer("Exp", "exp", "data", exp="base: 2 scale: 0.5 shift: 1"),
    *(
        layer(kind, kind.lower(), "data")
        for kind in ("AbsVal", "BNLL", "Dropout", "ELU", "Flatten", "PReLU", "ReLU6", "Sigmoid")
    ),
    *(layer(kind, kind.lower(), "data") for kind in ("Softmax", "Swish", "TanH")),
    layer("Slice", "slice", "data", tops=["left", "right"], slice="axis: 3 slice_point: 4"),
    layer("Concat", "swapped", "right", "left", concat="axis: 3"),
    layer("Permute", "permute", "data", permute="order: 0 order: 2 order: 3 order: 1"),
    layer("Reshape", "reshape", "data", reshape="shape { dim: 0 dim: -1 dim: 3 }"),
    layer("ShuffleChannel", "shuffle", "data", shuffle_channel="group: 2"),
]


def ssd(top_k=20, keep=30):
    def head(name, channels):
        return [
            layer(
                "Convolution", name, "data", convolution=f"num_output: {channels} kernel_size: 3"
            ),
            layer("Permute", f"{name}1", name, permute="order: 0 order: 2 order: 3 order: 1"),
            layer("Flatten", f"{name}2", f"{name}1"),
        ]

    sizes = "min_size: 3 max_size: 5 aspect_ratio: 2 clip: true"
    variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
    return [
        DATA,
        *head("box", 16),
        *head("class", 12),
        layer("PriorBox", "priors", "box", "data", prior_box=f"{sizes} {variances}"),
        layer("Reshape", "rows", "class2", reshape="shape { dim: 0 dim: -1 dim: 3 }"),
        layer("Softmax", "odds", "rows", softmax="axis: 2"),
        layer("Flatten", "scores", "odds"),
        layer(
            "DetectionOutput",
            "found",
            *("box2", "scores", "priors"),
            detection_output="num_classes: 3 share_location: true background_label_id: 0"
            f" nms_param {{ nms_threshold: 0.3 top_k: {top_k} }} code_type: CENTER_SIZE"
            f" keep_top_k: {keep} confidence_threshold: 0.2",
        ),
    ]
