"""The functions of xa_nnlib 4.1 that the code calls, and what every such call shares."""

from __future__ import annotations

from collections.abc import Iterable

from nnkiln.backend.kernels.contract import Declined, Kernel, Op
from nnkiln.backend.kernels.syntax import indented, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir.ops.requantization import Requantization, Rounding
from nnkiln.targets import Target

ALIGNMENT = 8
"""The library demands it of scratch, and is faster if other operands have it."""

CALL_COST = 150
"""Costs only choose the height of a band. They are guesses, since nothing here runs HiFi code."""

# The library's numbers for types and layouts.
INT8, ASYMMETRIC, SYMMETRIC = 8, -4, -5
CHANNELS_LAST = 0

_IMAGE = "int height, int width, int depth"
_SLIDE = "int x_stride, int y_stride, int left, int top, int output_height, int output_width"
_TAPS = "int kernel_height, int kernel_width"
_WEIGHTS_FIRST = "int8_t *output, const int8_t *weights, const int8_t *input, const int32_t *bias"
_SCALES = "int input_offset, const int32_t *multipliers, const int32_t *shifts, int zero_point"
_RESULT = "int8_t *output, int zero_point, int shift, int multiplier, int minimum, int maximum"
_SUM = (
    f"{_RESULT}, const int8_t *a, int a_offset, int a_shift, int a_multiplier, const int8_t *b,"
    " int b_offset, int b_shift, int b_multiplier, int left_shift, int count"
)
_POOL_WINDOW = f"{_TAPS}, {_SLIDE}, int input_layout, int layout"
_POOL = f"int8_t *output, const int8_t *input, {_IMAGE}, {_POOL_WINDOW}, void *scratch"
_POOL_QUERY = f"int depth, int input_type, int type, int height, int width, {_POOL_WINDOW}"

_PARAMETERS = {
    "xa_nn_conv2d_std_per_chan_sym8sxasym8s": (
        "int8_t *output, const int8_t *input, const int8_t *weights, const int32_t *bias,"
        f" {_IMAGE}, {_TAPS}, int channels, {_SLIDE}, {_SCALES}, int layout, void *scratch"
    ),
    "xa_nn_conv2d_std_getsize": (
        f"{_IMAGE}, {_TAPS}, int kernel_depth, int y_stride, int top, int x_stride, int left,"
        " int output_height, int output_width, int channels, int input_type, int weight_type,"
        " int y_dilation, int x_dilation, int layout"
    ),
    "xa_nn_conv2d_depthwise_per_chan_sym8sxasym8s": (
        f"{_WEIGHTS_FIRST}, {_IMAGE}, {_TAPS}, int copies, {_SLIDE}, {_SCALES}, int input_layout,"
        " int layout, void *scratch"
    ),
    "xa_nn_conv2d_depthwise_getsize": (
        f"{_IMAGE}, {_TAPS}, int copies, {_SLIDE}, int type, int layout"
    ),
    "xa_nn_conv2d_pointwise_per_chan_sym8sxasym8s": (
        f"{_WEIGHTS_FIRST}, {_IMAGE}, int channels, {_SCALES}, int layout"
    ),
    "xa_nn_fully_connected_sym8sxasym8s_asym8s": (
        f"{_WEIGHTS_FIRST}, int depth, int channels, int input_offset, int multiplier, int shift,"
        " int zero_point"
    ),
    "xa_nn_maxpool_8": _POOL,
    "xa_nn_maxpool_getsize": _POOL_QUERY,
    "xa_nn_avgpool_8": _POOL,
    "xa_nn_avgpool_getsize": _POOL_QUERY,
    "xa_nn_vec_softmax_asym8s_asym8s": (
        "int8_t *output, const int8_t *input, int least_difference, int shift, int multiplier,"
        " int count, void *scratch"
    ),
    "get_softmax_scratch_size": "int input_type, int type, int count",
    "xa_nn_vec_activation_min_max_8_8": (
        "int8_t *output, const int8_t *input, int minimum, int maximum, int count"
    ),
    "xa_nn_elm_add_asym8sxasym8s_asym8s": _SUM,
    "xa_nn_elm_sub_asym8sxasym8s_asym8s": _SUM,
    "xa_nn_elm_mul_asym8sxasym8s_asym8s": (
        f"{_RESULT}, const int8_t *a, int a_offset, const int8_t *b, int b_offset, int count"
    ),
}


def invocation(unit: Unit, function: str, *arguments: object) -> str:
    """Declare the function, so that the code needs no vendor's header, and give a call."""
    prototype = wrapped(f"int {function}({_PARAMETERS[function]});")
    unit.function(
        function, "\n".join(["#ifdef __cplusplus", 'extern "C"', "#endif", *prototype]), 0
    )
    return f"{function}({', '.join(map(str, arguments))})"


def call(unit: Unit, function: str, *arguments: object) -> list[str]:
    """A statement that ends the step if the library refuses. It then returns -1, as we do."""
    return wrapped(f"if ({invocation(unit, function, *arguments)}) return -1;")


def check_scratch(query: str, room: int) -> list[str]:
    """Statements that end init with the library's answer, unless that much was planned."""
    check = f"if (asked < 0 || asked > {room}) return asked;"
    return ["{", *indented([*wrapped(f"const int asked = {query};"), check]), "}"]


def check_rounding(requantization: Requantization) -> None:
    if requantization.rounding is not Rounding.TWICE:
        raise Declined("xa_nnlib rounds in another way")
    check_shifts(requantization.shifts, 31)


def check_shifts(shifts: Iterable[int], most: int) -> None:
    if not all(-31 <= shift <= most for shift in shifts):
        raise Declined(f"xa_nnlib takes shifts from -31 to {most}, and its scales need others")


class LibraryKernel(Kernel[Op]):
    name = "xa_nnlib"
    fallible = True
    alignment = ALIGNMENT
    scratch_type = "int8_t"
    stack_bytes = 160
    notice = (
        "Link Cadence's xa_nnlib. The calls follow its version 4.1; with TFLITE_SINGLE_ROUNDING"
        " its results differ slightly. Its stack is not counted here. If init returns ERROR_DRIVER"
        " and the driver status is above 0, this library asks for that many bytes of scratch, which"
        " is more than was planned. A status of -1 means that it refused a call."
    )

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        for view in (*step.inputs, step.output):
            if view.dtype.name != "int8":
                raise Declined(f"xa_nnlib is called only for int8, and this is {view.dtype.name}")
