"""Describe a board's free memory to ST's compiler, as a file of memory pools."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nnkiln.support.errors import InputError
from nnkiln.support.options import Pool

FILE_PREFIX = "atonbuf"
FLASH = "xSPI2"

_KIB, _MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class _Window:
    """One of the STM32N6's memories, as the NPU finds it. The figures are from ST's examples."""

    name: str
    address: int
    size: int
    throughput: str
    latency: str
    byte_width: int
    clock_ratio: float
    power: tuple[float, float]
    """To read, and to write."""
    external: bool = False


_WINDOWS = (
    _Window("AXISRAM1", 0x34000000, _MIB, "MID", "MID", 8, 2.5, (16.6, 14.5)),
    _Window("AXISRAM2", 0x34100000, _MIB, "MID", "MID", 8, 2.5, (17.3, 15.3)),
    *(
        _Window(
            f"AXISRAM{3 + n}",
            0x34200000 + n * 448 * _KIB,
            448 * _KIB,
            "HIGH",
            "LOW",
            8,
            1.25,
            (18.5, 16.2),
        )
        for n in range(4)
    ),
    _Window("xSPI1", 0x90000000, 256 * _MIB, "MID", "HIGH", 2, 5.0, (380, 340), external=True),
    _Window(FLASH, 0x70000000, 256 * _MIB, "MID", "HIGH", 1, 6.0, (110, 400), external=True),
)


def pool_file(pools: Sequence[Pool]) -> dict[str, object]:
    """Where two pools lie in one memory, the first is taken."""
    found: dict[str, dict[str, object]] = {}
    for name, entry in _entries(pools):
        found.setdefault(name, entry)
    if FLASH not in found or len(found) == 1:
        raise InputError(
            f"the board leaves ST's compiler no {'RAM' if FLASH in found else 'flash'}",
            "It needs flash on xSPI2 (0x70000000), and AXISRAM (0x34000000) that the arena does not"
            " fill. Each must have npu in its reach, hold no code or data, and have no region.",
        )
    cache = {"nlines": 512, "linesize": 64, "associativity": 8, "bypass_enable": 1}
    on_chip = {"paramname": "max_onchip_sram_size", "value": "1024", "magnitude": "KBYTES"}
    return {
        "params": {"param": [on_chip]},
        "memory": {
            "cacheinfo": [cache | {"prop": _properties(_WINDOWS[0], writable=True)}],
            "mem_file_prefix": FILE_PREFIX,
            "mempools": list(found.values()),
        },
    }


def _entries(pools: Sequence[Pool]) -> Iterator[tuple[str, dict[str, object]]]:
    for window in _WINDOWS:
        for pool in pools:
            start = max(pool.address, window.address)
            end = min(pool.address + pool.size, window.address + window.size)
            if start < end and pool.writable == (window.name != FLASH):
                yield (
                    window.name,
                    {
                        "fname": window.name,
                        "name": window.name,
                        "fformat": "FORMAT_RAW",
                        "prop": _properties(window, pool.writable),
                        "offset": {"value": f"{start:#x}", "magnitude": "BYTES"},
                        "size": {"value": str(end - start), "magnitude": "BYTES"},
                    },
                )


def _properties(window: _Window, writable: bool) -> dict[str, object]:
    """Nothing would load weights into a RAM, so only the flash asks for them."""
    return {
        "rights": "ACC_WRITE" if writable else "ACC_READ",
        "throughput": window.throughput,
        "latency": window.latency,
        "byteWidth": window.byte_width,
        "freqRatio": window.clock_ratio,
        "read_power": window.power[0],
        "write_power": window.power[1],
        **({"cacheable": "CACHEABLE_ON"} if window.external else {}),
        **({} if writable else {"constants_preferred": "true"}),
    }
