"""The numbers of the commands. A short one is a word; a long one has a second word of data."""

from collections.abc import Mapping
from dataclasses import dataclass

STOP = 0x000

NO_EFFECT = {0x001: "IRQ", 0x011: "DMA_WAIT", 0x012: "KERNEL_WAIT", 0x013: "PMU_MASK"}
"""On memory, that is, while operations run one after another."""


@dataclass(frozen=True)
class CommandSet:
    operations: Mapping[int, str]
    short_registers: Mapping[int, str]
    """Each holds 16 bits. Widths, heights and depths are stored less one."""
    long_registers: Mapping[int, str]
    """Each holds the word of data, with the command's 16-bit parameter above it."""


def _numbered(first: int, prefix: str, names: str) -> dict[int, str]:
    """Consecutive registers. A dash is a number that is not used."""
    return {first + n: prefix + name for n, name in enumerate(names.split()) if name != "-"}


_OPERATIONS = {2: "CONV", 3: "DEPTHWISE", 5: "POOL", 6: "ELEMENTWISE", 0x010: "DMA"}

_SHORT = {
    **_numbered(0x100, "IFM_", "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH PRECISION - UPSCALE"),
    **_numbered(0x109, "IFM_", "ZERO_POINT WIDTH0 HEIGHT0 HEIGHT1 IB_END - REGION"),
    **_numbered(0x111, "OFM_", "WIDTH HEIGHT DEPTH PRECISION BLK_WIDTH BLK_HEIGHT BLK_DEPTH"),
    **_numbered(0x118, "OFM_", "ZERO_POINT - WIDTH0 HEIGHT0 HEIGHT1 - - REGION"),
    **_numbered(0x120, "", "KERNEL_WIDTH KERNEL_HEIGHT KERNEL_STRIDE PARALLEL_MODE ACC_FORMAT"),
    **_numbered(0x125, "", "ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION"),
    **_numbered(0x12D, "", "AB_START - BLOCKDEP"),
    **_numbered(0x130, "DMA_", "SRC_REGION DST_REGION SIZE0 SIZE1"),
    **_numbered(0x180, "IFM2_", "BROADCAST SCALAR - - - PRECISION - - - ZERO_POINT"),
    **_numbered(0x18A, "IFM2_", "WIDTH0 HEIGHT0 HEIGHT1 IB_START - REGION"),
}

_ADDRESSES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"

_LONG = {
    **_numbered(0x000, "IFM_", _ADDRESSES),
    **_numbered(0x010, "OFM_", _ADDRESSES),
    **_numbered(0x020, "", "WEIGHT0_BASE WEIGHT0_LENGTH SCALE0_BASE SCALE0_LENGTH"),
    **_numbered(0x024, "", "OFM_SCALE OPA_SCALE OPB_SCALE"),
    **_numbered(0x030, "DMA_", "SRC DST LEN SKIP0 SKIP1"),
    **_numbered(0x080, "IFM2_", _ADDRESSES),
    **_numbered(0x090, "", "WEIGHT1_BASE WEIGHT1_LENGTH SCALE1_BASE SCALE1_LENGTH"),
}

U55 = CommandSet(_OPERATIONS, _SHORT, _LONG)
"""And the U65."""

U85 = CommandSet(
    {**_OPERATIONS, 7: "RESIZE"},
    {
        **_SHORT,
        0x108: "IFM_BROADCAST",
        **_numbered(0x12A, "", "X_STEPS Y_STEPS X_OFFSET Y_OFFSET WEIGHT_FORMAT"),
        0x134: "DMA_IDX_REGION",
    },
    {
        **_LONG,
        **_numbered(0x025, "", "IFM_SCALE IFM2_SCALE SCALAR"),
        **_numbered(0x033, "DMA_", "SRC_STRIDE0 SRC_STRIDE1 DST_STRIDE0 DST_STRIDE1"),
        **_numbered(0x037, "DMA_", "IDX IDX_MAX IDX_SKIP1"),
        **_numbered(0x092, "", "WEIGHT2_BASE WEIGHT2_LENGTH WEIGHT3_BASE WEIGHT3_LENGTH"),
        **_numbered(0x096, "", "X_STRIDE Y_STRIDE"),
    },
)
