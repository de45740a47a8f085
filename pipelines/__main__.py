"""The process around the command line."""

import gc
import io
import os
import sys

from delayed_ops.pipelines.cli import main
from delayed_ops.pipelines.memory import reuse_freed_memory

# Importing Beam and numba makes a million objects that are never garbage. Looking through them
# again and again, and once more on exit, would add a third to a small run.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run() -> None:
    # Nothing here multiplies matrices, and OpenBLAS's idle threads would spin on the other cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reuse_freed_memory()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names come from the log, and a pipe on Windows or an ASCII locale cannot take them all.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
