"""For each window: whether all channels dropped out, and which electrodes were flat or saturated."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ictaflow.channels.montage import Layout, compute_derivation_matrix, get_grid_position
from ictaflow.preprocessing.signal import BLOCK_TICKS, TICK_SAMPLES, Block, Signal, Span

LOST_PREFIX = "lost:"
_PROBE_STRIDE = 13  # samples; a prime, so that no rhythm is in phase with the probes
_DROPOUT_PROBE_COUNT = 5  # a quarter of a second


class _UsedChannels(NamedTuple):
    names: tuple[str, ...]  # the electrodes, then the channels
    indices: np.ndarray  # of the recorded channels that the layout reads
    incidence: np.ndarray  # (electrodes, used channels): 1 where the electrode is an end of the channel


def measure_electrode_loss(signal: Signal, span: Span, layout: Layout) -> dict[str, np.ndarray]:
    """Return columns with a row for each window.

    `is_intact` is false if all channels dropped out during the window, even for less than a tick.
    `lost:NAME` is the share of the window's hop in which that electrode or channel was faulty while others
    were not. It exists only if that happened in `span`.
    """
    used = _find_used_channels(layout, signal.channels)
    block_indices = range(span.first_tick // BLOCK_TICKS, -(-span.stop_tick // BLOCK_TICKS))
    blocks = [signal.read_block(span.segment_index, index) for index in block_indices]
    first = span.first_tick % BLOCK_TICKS
    faulty = np.hstack([_find_faulty_ticks(block, used.indices) for block in blocks])
    faulty = faulty[:, first : first + span.stop_tick - span.first_tick]
    if not faulty.any():
        return {"is_intact": np.ones(span.windows, bool)}
    # An electrode is lost when all of its channels are. A channel is named only if no electrode explains it.
    lost_electrodes = used.incidence @ ~faulty == 0
    lost_channels = faulty & (used.incidence.T @ lost_electrodes == 0)
    is_dropout = np.atleast_2d(faulty.all(axis=0))
    lost = span.split_into_windows(np.vstack([lost_electrodes, lost_channels]) & ~is_dropout)
    hop_start = max(0, (span.window_ticks - span.hop_ticks) // 2)
    shares = lost[:, :, hop_start : hop_start + span.hop_ticks].mean(axis=2, dtype=np.float32)
    columns = {
        LOST_PREFIX + name: share for name, share in zip(used.names, shares, strict=True) if share.any()
    }
    return columns | {"is_intact": ~span.split_into_windows(is_dropout)[0].any(axis=1)}


@lru_cache(maxsize=16)
def _find_used_channels(layout: Layout, recorded: tuple[str, ...]) -> _UsedChannels:
    matrix = compute_derivation_matrix(recorded, layout.find_available_channels(recorded))
    indices = np.flatnonzero(matrix.any(axis=0))
    channels = [recorded[index] for index in indices]
    electrodes = sorted({end for name in channels for end in name.split("-") if get_grid_position(end)})
    incidence = [[electrode in name.split("-") for name in channels] for electrode in electrodes]
    return _UsedChannels(
        (*electrodes, *channels), indices, np.array(incidence, np.float32).reshape(-1, len(indices))
    )


def _find_faulty_ticks(block: Block, channel_indices: np.ndarray) -> np.ndarray:
    """Return (channels, ticks): the block's faulty ticks, and those with a dropout shorter than a tick."""
    faulty = block.faulty[channel_indices]
    probes = block.get_samples(slice(None), slice(None, None, _PROBE_STRIDE))[channel_indices]
    is_constant = (probes[:, 1:] == probes[:, :-1]).all(axis=0)
    if is_constant.sum() >= _DROPOUT_PROBE_COUNT:
        run_lengths = np.convolve(is_constant, np.ones(_DROPOUT_PROBE_COUNT), "valid")
        centres = (
            np.flatnonzero(run_lengths == _DROPOUT_PROBE_COUNT) + _DROPOUT_PROBE_COUNT / 2
        ) * _PROBE_STRIDE
        faulty[:, (centres // TICK_SAMPLES).astype(int)] = True
    return faulty
