"""Advisory file locks between processes. A lock ends when its file is closed, or with its process."""

import sys
from pathlib import Path
from typing import IO


def acquire_lock(path: Path, *, blocking: bool = True) -> IO[str]:
    """Return the open file at `path`, exclusively locked where the file system supports locks.

    With `blocking=False`, raise BlockingIOError if another process holds the lock.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        except BlockingIOError:
            file.close()
            raise
        except OSError:
            pass  # some network file systems have no locks
    return file
