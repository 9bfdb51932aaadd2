"""Run every variant of a model's kernels, and not only those that the planner would pick."""

from itertools import count

import pytest

from nnkiln.backend import kernels
from nnkiln.backend.schedule import planner


def each_variant():
    """While the loop's body runs, each step is offered one variant: its first, its second..."""
    for turn in count():
        offered = [0]

        def only_one(*arguments, turn=turn, offered=offered):
            found = kernels.candidates(*arguments)
            offered.append(len(found))
            return [found[turn % len(found)]]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(planner, "candidates", only_one)
            yield turn
        if turn + 1 >= max(offered):
            return
