"""Channel labels as pairs of electrodes, and the algebra that derives one montage from another.

A channel's name is `PLUS-MINUS` in upper case with 10-10 electrode names. A reference such as `REF`
or `AVG` is one more node, so referential and bipolar recordings are both graphs.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ictaflow.channels.names import ELECTRODE, NAME_MAP_ADVICE, parse_electrodes
from ictaflow.errors import TooFewChannelsError


def make_bipolar_chains(*chains: str) -> tuple[str, ...]:
    return tuple(f"{plus}-{minus}" for chain in chains for plus, minus in pairwise(chain.split()))


DOUBLE_BANANA = make_bipolar_chains(
    "FP1 F7 T7 P7 O1", "FP2 F8 T8 P8 O2", "FP1 F3 C3 P3 O1", "FP2 F4 C4 P4 O2", "FZ CZ PZ"
)
STANDARD_PAIRS = DOUBLE_BANANA + make_bipolar_chains("T7 FT9 FT10 T8")
BEHIND_THE_EAR_PAIRS = ("P7-T7", "P8-T8", "P7-P8", "T7-T8")
WEARABLE_PAIRS = ("P7-T7", "P8-T8", "T7-T8")
MAX_MONTAGE_CHANNELS = 23

_GRID_ROWS = {"FP": 4, "AF": 3, "F": 2, "FC": 1, "FT": 1, "C": 0, "T": 0, "A": 0}
_GRID_ROWS |= {"CP": -1, "TP": -1, "M": -1, "P": -2, "PO": -3, "O": -4}
_ANTERIOR_TEMPORAL = {"T1": "FT9", "T2": "FT10"}  # not on the 10-10 grid; the nearest positions


@lru_cache(maxsize=4096)
def parse_label(label: str, *, is_numbered: bool = False) -> tuple[str, int] | None:
    """Return a label's channel name and the sign that gives it, or None if it is not EEG."""
    pair = parse_electrodes(label, is_numbered=is_numbered)
    if pair is None or pair[0] == pair[1]:
        return None
    plus, minus = pair
    forward = f"{plus}-{minus}"
    backward = f"{minus}-{plus}"
    if forward in STANDARD_PAIRS or not ELECTRODE.fullmatch(minus):
        return forward, 1
    return (backward, -1) if backward in STANDARD_PAIRS or backward < forward else (forward, 1)


@lru_cache(maxsize=1024)
def compute_derivation_matrix(channels: tuple[str, ...], targets: tuple[str, ...]) -> np.ndarray:
    """Return the matrix (targets, channels) that derives each target pair; a zero row if it is underivable.

    Each row sums the shortest path between the two electrodes, so a recorded pair is taken as it is.
    """
    neighbours = defaultdict(list)
    for index, name in sorted(enumerate(channels), key=lambda item: item[1]):
        plus, minus = name.split("-")
        neighbours[plus].append((minus, index, 1))
        neighbours[minus].append((plus, index, -1))
    matrix = np.zeros((len(targets), len(channels)), np.float32)
    for row, name in enumerate(targets):
        start, end = name.split("-")
        paths: dict[str, list[tuple[int, int]]] = {start: []}
        queue = deque([start])
        while queue and end not in paths:
            node = queue.popleft()
            for neighbour, index, sign in neighbours[node]:
                if neighbour not in paths:
                    paths[neighbour] = [*paths[node], (index, sign)]
                    queue.append(neighbour)
        for index, sign in paths.get(end, []):
            matrix[row, index] = sign
    matrix.setflags(write=False)
    return matrix


def find_derivable_channels(channels: Sequence[str], targets: Sequence[str]) -> tuple[str, ...]:
    """Return the `targets` that can be derived from `channels`."""
    rows = compute_derivation_matrix(tuple(channels), tuple(targets))
    return tuple(name for name, row in zip(targets, rows, strict=True) if row.any())


@lru_cache(maxsize=1024)
def choose_bipolar_montage(channels: tuple[str, ...]) -> tuple[str, ...]:
    """Return bipolar channels for any recording: its double banana, with substitutes for missing pairs.

    An electrode of the four side chains that lacks its neighbours there is paired with the nearest one.
    With under half of the double banana, so is every other electrode.
    """
    montage = list(find_derivable_channels(channels, DOUBLE_BANANA))
    is_sparse = 2 * len(montage) < len(DOUBLE_BANANA)
    recorded = sorted(filter(ELECTRODE.fullmatch, _collect_nodes(channels)))
    for electrode in recorded:
        is_on_side_chain = electrode in _collect_nodes(DOUBLE_BANANA) and not electrode.endswith("Z")
        if electrode not in _collect_nodes(montage) and (is_sparse or is_on_side_chain):
            nearest_first = sorted(
                recorded,
                key=lambda neighbour: math.dist(get_grid_position(electrode), get_grid_position(neighbour)),
            )
            montage += find_derivable_channels(
                channels, [f"{electrode}-{neighbour}" for neighbour in nearest_first]
            )[:1]
    return tuple(montage if len(montage) >= 2 else sorted(channels))[:MAX_MONTAGE_CHANNELS]


def _collect_nodes(channels: Iterable[str]) -> set[str]:
    return {node for name in channels for node in name.split("-")}


def get_grid_position(electrode: str) -> tuple[int, ...]:
    """Return the column (left is negative) and row (front is positive) on the 10-10 grid, if it is on it."""
    match = ELECTRODE.fullmatch(_ANTERIOR_TEMPORAL.get(electrode, electrode))
    if not match:
        return ()
    row = match[1]
    number = 0 if match[2] == "Z" else int(match[2])
    distance = 5 if row in ("A", "M") else (number + 1) // 2
    return -distance if number % 2 else distance, _GRID_ROWS[row]


class Layout(NamedTuple):
    """The channels that a detector reads."""

    kind: str  # standard, by-name, average, bipolar, wearable or any
    channels: tuple[str, ...]
    minimum: int  # the number of them that a recording must provide

    def find_available_channels(self, recorded: Sequence[str]) -> tuple[str, ...]:
        """Return the layout's channels that a recording provides."""
        if self.kind == "any":
            return choose_bipolar_montage(tuple(recorded))
        if self.kind == "by-name":
            return tuple(name for name in self.channels if name in recorded)
        return find_derivable_channels(recorded, self.channels)

    def can_read(self, recorded: Sequence[str]) -> bool:
        return len(self.find_available_channels(recorded)) >= self.minimum

    def check_channels(self, recorded: Sequence[str], labels: Sequence[str]) -> None:
        """Raise TooFewChannelsError, listing the file's labels, unless the recording can be read."""
        if not self.can_read(recorded):
            needed = f"of {', '.join(self.channels)}" if self.channels else "EEG channels with 10-10 names"
            raise TooFewChannelsError(
                f"too few channels: the model needs {self.minimum} {needed}, "
                f"and {len(self.find_available_channels(recorded))} can be had from {', '.join(map(repr, labels))}; "
                f"{NAME_MAP_ADVICE}"
            )

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Layout:
        return cls(values["kind"], tuple(values["channels"]), values["minimum"])


ANY_MONTAGE = Layout("any", (), 2)
