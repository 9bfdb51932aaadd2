"""Caffe models: layers from a .prototxt, and weights from a .caffemodel."""

from nnkiln.formats.caffe.reader import read

__all__ = ["read"]
