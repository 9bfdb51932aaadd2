"""How each type of activation is loaded, widened and stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.backend.kernels.contract import Declined


@dataclass(frozen=True)
class Element:
    c_type: str
    nbytes: int
    load: str
    store: str
    sign: str
    """The letter that starts the mnemonics of packed arithmetic."""

    @property
    def order(self) -> tuple[int, ...]:
        """Which of four adjacent values is in each half of two words, once they have 16 bits.

        SXTB16 takes bytes 0 and 2 of a word, then bytes 1 and 3.
        """
        return (0, 2, 1, 3) if self.nbytes == 1 else (0, 1, 2, 3)


INT8 = Element("int8_t", 1, "ldrsb", "strb", "s")

_ELEMENTS = {
    "int8": INT8,
    "uint8": Element("uint8_t", 1, "ldrb", "strb", "u"),
    "int16": Element("int16_t", 2, "ldrsh", "strh", "s"),
}


def element_of(dtype: np.dtype[Any]) -> Element:
    if dtype.name not in _ELEMENTS:
        raise Declined(f"it is {dtype.name}")
    return _ELEMENTS[dtype.name]
