"""A described audio front end, put before a model that was trained on stored features."""

from nnkiln.formats.front_end.description import read_description
from nnkiln.formats.front_end.layers import with_front_end

__all__ = ["read_description", "with_front_end"]
