"""The command line, in a process of its own."""

import atexit
import gc

from nnkiln.cli import main

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def run() -> None:
    # Most objects last until the exit. Looking among them for garbage takes a sixth of a small
    # model's compile.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    main()


if __name__ == "__main__":
    run()
