"""The functions of xa_nnlib 4.1 that the code calls, and what every such call shares."""

from __future__ import annotations

from collections.abc import Iterable

from nnkiln.backend.kernels.contract import Declined, Kernel, Op
from nnkiln.backend.kernels.syntax import PREFIX, indented, when, wrapped
from nnkiln.backend.kernels.unit import SELF, Unit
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
_WEIGHTS_FIRST = "int8_t *output, const int8_t *weights, const int8_t *input, const int *bias"
_SCALES = "int input_offset, const int *multipliers, const int *shifts, int zero_point"
_WRITABLE_SCALES = _SCALES.replace("const ", "")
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
        "int8_t *output, const int8_t *input, const int8_t *weights, const int *bias,"
        f" {_IMAGE}, {_TAPS}, int channels, {_SLIDE}, {_WRITABLE_SCALES}, int layout, void *scratch"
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
        "int8_t *output, int8_t *weights, int8_t *input, int *bias,"
        f" {_IMAGE}, int channels, {_WRITABLE_SCALES}, int layout"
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
"""With the header's own types. It leaves `const` off some operands that the library only reads."""

_VERSION_CHECK = f"""\
static int {SELF}(void)
{{
#ifdef {PREFIX}_SKIP_XA_NNLIB_VERSION
    return 1;
#else
    const char *const text = xa_nnlib_get_lib_version_string();

    return text[0] == '4' && text[1] == '.' && (text[2] == '0' || text[2] == '1') && text[3] == '.';
#endif
}}"""
"""Functions keep their names when their arguments change, so linking proves nothing."""


def invocation(unit: Unit, function: str, *arguments: object) -> str:
    """Declare the function, so that the code needs no vendor's header, and give a call."""
    _declare(unit, function, f"int {function}({_PARAMETERS[function]});")
    pairs = zip(_PARAMETERS[function].split(", "), map(str, arguments), strict=True)
    return f"{function}({', '.join(_converted(*pair) for pair in pairs)})"


def _declare(unit: Unit, function: str, prototype: str) -> None:
    lines = ["#ifdef __cplusplus", 'extern "C"', "#endif", *wrapped(prototype)]
    unit.function(function, "\n".join(lines), 0)


def _converted(parameter: str, argument: str) -> str:
    """Our constants are const, and some compilers make `int32_t` a `long`."""
    kind, star, name = parameter.rpartition("*")
    if not star or name in ("output", "scratch") or kind == "const int8_t ":
        return argument
    return f"({kind}*){argument if argument.isidentifier() else f'({argument})'}"


def call(unit: Unit, function: str, *arguments: object) -> list[str]:
    """Statements that end the step if the library refuses. It then returns -1, as we do."""
    return [*wrapped(f"if ({invocation(unit, function, *arguments)}) {{"), "    return -1;", "}"]


def check_scratch(query: str, room: int) -> list[str]:
    """Statements that end init with the library's answer, unless that much was planned."""
    check = when(f"asked < 0 || asked > {room}", ["return asked;"])
    return ["{", *indented([*wrapped(f"const int asked = {query};"), *check]), "}"]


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
        "Link Cadence's xa_nnlib, version 4.0 or 4.1. With TFLITE_SINGLE_ROUNDING"
        " its results differ slightly. Its stack is not counted here. If init returns ERROR_DRIVER"
        " and the driver status is above 0, this library asks for that many bytes of scratch, which"
        " is more than was planned. A status of -1 means that it refused a call, and -2"
        " that it is another version."
    )

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        for view in (*step.inputs, step.output):
            if view.dtype.name != "int8":
                raise Declined(f"xa_nnlib is called only for int8, and this is {view.dtype.name}")

    def start_up(self, unit: Unit, band: int) -> list[str]:
        """The version is checked before any other call."""
        query = "xa_nnlib_get_lib_version_string"
        _declare(unit, query, f"const char *{query}(void);")
        known = unit.function("version_is_known", _VERSION_CHECK)
        return [*when(f"!{known}()", ["return -2;"]), *self.scratch_checks(unit, band)]

    def scratch_checks(self, unit: Unit, band: int) -> list[str]:
        return []
