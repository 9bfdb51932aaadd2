"""The network and parameter binaries of TI's TIDL import tool for the AM57x."""

from nnkiln.formats.tidl.reader import read
from nnkiln.formats.tidl.records import recognises

__all__ = ["read", "recognises"]
