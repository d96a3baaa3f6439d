"""Progress of long loops, as log lines that suit both a terminal and a cluster's log file."""

import logging
import time
from collections.abc import Collection, Iterator

log = logging.getLogger("ictaflow")
_INTERVAL_S = 10


def track_progress[Item](items: Collection[Item], unit_name: str) -> Iterator[Item]:
    """Yield `items`, logging the count every `_INTERVAL_S`."""
    meter = ProgressMeter(unit_name)
    meter.total = len(items)
    for item in items:
        yield item
        meter.advance(1)


class ProgressMeter:
    """Logs every `_INTERVAL_S` how much is done of a `total` that may still grow."""

    def __init__(self, unit_name: str, per_unit: float = 1) -> None:
        self.total = 0.0
        self._done = 0.0
        self._unit_name = unit_name
        self._per_unit = per_unit
        self._logged_at = time.monotonic()

    def advance(self, amount: float) -> None:
        self._done += amount
        if time.monotonic() - self._logged_at > _INTERVAL_S:
            log.info("%d of %d %s", self._done / self._per_unit, self.total / self._per_unit, self._unit_name)
            self._logged_at = time.monotonic()


def show_progress() -> None:
    """Print progress on standard error. For commands; a program of the user's sets up its own logging."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
