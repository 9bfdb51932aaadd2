"""The command line, in a process of its own."""

import atexit
import gc
import io
import signal
import sys

from nnkiln.support.progress import interrupted

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_INTERRUPTED = 128 + signal.SIGINT


def run() -> None:
    # Most objects last until the exit. Looking among them for garbage takes a sixth of a small
    # model's compile.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # A stream that the shell has closed is None.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        from nnkiln.cli import main

        main()
    finally:
        # A library that is being imported may turn the interruption into any other error.
        if interrupted.is_set():
            print("interrupted", file=sys.stderr)
            sys.exit(_INTERRUPTED)


def _interrupt(*_: object) -> None:
    interrupted.set()
    raise KeyboardInterrupt


if __name__ == "__main__":
    run()
