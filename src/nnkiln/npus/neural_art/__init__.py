"""ST's Neural-ART, for which there are only published limits."""

from nnkiln.npus.accelerator import Accelerator

ACCELERATOR = Accelerator
