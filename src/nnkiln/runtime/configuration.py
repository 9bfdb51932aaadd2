"""TIDL's configuration."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from nnkiln.api import Model, load
from nnkiln.formats.files import takes_parameters
from nnkiln.formats.tidl.configuration import check_size, read_configuration
from nnkiln.support.errors import InputError


@dataclass(slots=True)
class Configuration:
    network_binary: str | os.PathLike[str] | Model = ""
    """Any model file that nnkiln reads, or a model that is already loaded."""
    layer_index_to_layer_group_id: dict[int, int] = field(default_factory=dict)
    """A layer that is not listed is in group 1, or where a TIDL network puts it."""
    groups: int = 1
    """Without such a map, cut the model into so many groups of balanced cost."""
    run_full_net: bool = False
    """Ignore the groups."""
    enable_layer_dump: bool = False
    """Keep every layer's output, which is slower."""
    height: int = 0
    width: int = 0
    channels: int = 0
    """These three, unless 0, are checked against the model's input."""

    # For the application.
    num_frames: int = 0
    pre_proc_type: int = 0
    in_data: str = ""
    out_data: str = ""

    parameter_binary: str = ""
    """The weights of a TIDL or Caffe network. Any other model holds its own."""

    # Without effect: memory is planned when compiling.
    network_heap_size: int = 0
    param_heap_size: int = 0
    show_heap_stats: bool = False
    enable_api_trace: bool = False

    def read_from_file(self, path: str | os.PathLike[str]) -> bool:
        """Read `key = value` lines. On an error nothing is changed.

        As in TIDL, paths start from the current folder. A file that is only to be found beside
        this one is taken from there.
        """
        for name, value in read_configuration(Path(path)).items():
            setattr(self, name, value)
        return True

    def load(self) -> Model:
        """Give the network, having checked it against the sizes that are set."""
        if not self.network_binary:
            raise InputError(
                "the configuration has no network", "Set network_binary or netBinFile."
            )
        model = self.network_binary
        if not isinstance(model, Model):
            apart = self.parameter_binary and takes_parameters(Path(model))
            model = load(model, parameters=self.parameter_binary if apart else None)
        shape = model.inputs[0].shape if model.inputs else ()
        check_size((self.height, self.width, self.channels), shape, model.path)
        return model
