"""Process-wide settings for the command line and for workflow jobs. The Python API does not apply them."""

import gc
import os
import sys
from typing import NoReturn


def configure_process(threads: int) -> None:
    """Call this before numpy is imported."""
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(threads)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # required for deterministic cuBLAS
    raise_gc_threshold()
    _raise_mmap_threshold()


def _raise_mmap_threshold() -> None:
    """Allocate and free one large block.

    glibc keeps freed memory in proportion to the largest block that it has seen, up to 32 MB. Otherwise each span's
    arrays are paged in again, which costs detection a tenth of its time.
    """
    bytes(31 << 20)


def raise_gc_threshold() -> None:
    """Make garbage collections rare during imports and while Snakemake builds its DAG."""
    gc.set_threshold(400_000)


def exit_immediately() -> NoReturn:
    """Exit without unloading torch, which takes longer than many jobs do. All files must be closed."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
