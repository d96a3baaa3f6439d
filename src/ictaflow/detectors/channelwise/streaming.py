"""The classifier applied to consecutive spans, with a running baseline of 20 s blocks.

A long seizure would become its own baseline. So blocks with high logits are flagged as ictal, and their successors
are classified again with a baseline of older blocks. Flags and logit offsets never depend on earlier flags or
offsets, which bounds the look-back by `settings.HISTORY_S`.
"""

from typing import NamedTuple

import numpy as np

from ictaflow.detectors.base import Arrays
from ictaflow.detectors.channelwise.descriptors import DESCRIPTOR_NAMES, compute_geometry
from ictaflow.detectors.channelwise.inputs import (
    RECENT_WINDOW_COUNT,
    SUMMARY_SIZE,
    WINDOWS_PER_BLOCK,
    Baseline,
    build_network_inputs,
    compute_baselines,
    summarise_blocks,
)
from ictaflow.detectors.channelwise.network import Classifier, WindowBatch
from ictaflow.detectors.channelwise.settings import HOP_S
from ictaflow.intervals import TOLERANCE_S
from ictaflow.preprocessing.signal import Span

BLOCKS_PER_BASELINE = 15
_BASELINE_BLOCK_S = WINDOWS_PER_BLOCK * HOP_S
_BASELINE_LOOKBACK_S = 600
_INTERICTAL_LOOKBACK_S = 5400
# A block is flagged if, for each (logit, duration_s), a block's median logit exceeded it within that duration.
# The first rule keeps sleep from freezing the baseline, and the second clears the flag soon after a seizure.
_ICTAL_RULES = ((0.6, 600), (-0.5, 180))
_CARRIED_WINDOWS = max(WINDOWS_PER_BLOCK, RECENT_WINDOW_COUNT) - 1  # from one span to the next

_ICTAL_LOGIT = 0.3  # windows above it count towards the logit offset
_OFFSET_LOOKBACK_S = 600
_OFFSET_RAMP_S = (150, 240)  # ictal time in that look-back over which the offset rises from 0 to its maximum
_OFFSET_TIMEOUT_S = 30  # the offset is 0 after this long without an ictal window
_MAX_OFFSET = 3


class BaselineHistory:
    """Summaries of past blocks. Block indices are (times, BASELINE_BLOCKS), and valid until `add_blocks`."""

    def __init__(self, channel_count: int) -> None:
        self._summaries = np.empty((SUMMARY_SIZE, 0, channel_count), np.float32)
        self._ends_s = np.empty(0)
        self._is_ictal = np.empty(0, bool)
        self._rule_expiries_s = np.full(len(_ICTAL_RULES), -np.inf)
        self._cache: dict[bytes, Baseline] = {}  # a live stream requests each baseline many times

    def add_blocks(self, summaries: np.ndarray, starts_s: np.ndarray) -> None:
        """Append complete blocks, and drop those beyond the look-back."""
        first = np.searchsorted(self._ends_s, starts_s[0] - _INTERICTAL_LOOKBACK_S)
        self._summaries = np.hstack([self._summaries[:, first:], summaries])
        self._ends_s = np.append(self._ends_s[first:], starts_s + _BASELINE_BLOCK_S)
        self._is_ictal = self._is_ictal[first:]
        self._cache.clear()

    def flag_ictal_blocks(self, logits: np.ndarray) -> None:
        """Apply `_ICTAL_RULES` to the blocks just added, given their `logits` (blocks, BLOCK_WINDOWS)."""
        median_logits = np.sort(np.nan_to_num(logits, nan=-np.inf))[:, WINDOWS_PER_BLOCK // 2]
        ends_s = self._ends_s[len(self._is_ictal) :]
        is_ictal = np.ones(len(ends_s), bool)
        for rule, (logit, duration_s) in enumerate(_ICTAL_RULES):
            expiries_s = np.where(median_logits > logit, ends_s + duration_s + TOLERANCE_S, -np.inf)
            expiries_s = np.maximum.accumulate(np.append(self._rule_expiries_s[rule], expiries_s))
            is_ictal &= ends_s < expiries_s[1:]
            self._rule_expiries_s[rule] = expiries_s[-1]
        self._is_ictal = np.append(self._is_ictal, is_ictal)

    def find_latest_blocks(self, times_s: np.ndarray) -> np.ndarray:
        return self._find_blocks(times_s, np.arange(len(self._ends_s)), _BASELINE_LOOKBACK_S)

    def replace_ictal_blocks(self, latest: np.ndarray, times_s: np.ndarray) -> np.ndarray:
        """Return the block indices `latest`, with older blocks instead of those flagged as ictal."""
        has_ictal_block = np.append(self._is_ictal, False)[latest].any(axis=1)
        if not has_ictal_block.any():
            return latest
        interictal = self._find_blocks(times_s, np.flatnonzero(~self._is_ictal), _INTERICTAL_LOOKBACK_S)
        return np.where(has_ictal_block[:, None], interictal, latest)

    def get_baselines(self, block_indices: np.ndarray) -> Baseline:
        key = block_indices.tobytes()
        if key not in self._cache:
            self._cache[key] = compute_baselines(self._summaries, block_indices)
        return self._cache[key]

    def _find_blocks(self, times_s: np.ndarray, candidates: np.ndarray, lookback_s: float) -> np.ndarray:
        """Return the last `candidates` that ended within `lookback_s` before each time, padded with -1."""
        ends_s = self._ends_s[candidates] - TOLERANCE_S
        indices = np.searchsorted(ends_s, times_s)[:, None] - 1 - np.arange(BLOCKS_PER_BASELINE)
        earliest = np.searchsorted(ends_s, times_s - lookback_s)[:, None]
        return np.append(candidates, -1)[np.where(indices >= earliest, indices, -1)]


class SpanPrediction(NamedTuple):
    """The classifier's inputs and outputs for one span."""

    usable: np.ndarray  # (windows, channels)
    inputs: np.ndarray  # (INPUT_NAMES, windows, channels)
    logits: np.ndarray  # (windows,): NaN without a usable channel
    channel_logits: np.ndarray  # (windows, channels): NaN where unusable
    logit_offsets: np.ndarray  # (windows,): to add to `logits` during a long seizure


class StreamingClassifier:
    def __init__(self, classifier: Classifier, montage: tuple[str, ...]) -> None:
        self._classifier = classifier
        self._geometry = compute_geometry(montage)
        self._history = BaselineHistory(len(montage))
        self._ictal_times_s = np.empty(0)
        self._reset_windows()

    def _reset_windows(self) -> None:
        """Discard the carried windows at a segment's start. The baseline history is kept across a gap."""
        shape = (_CARRIED_WINDOWS, len(self._geometry.montage))
        self._descriptors = np.zeros((len(DESCRIPTOR_NAMES), *shape), np.float32)
        self._usable = np.zeros(shape, bool)
        self._first_pass_logits = np.full(_CARRIED_WINDOWS, np.nan, np.float32)

    def predict_span(self, span: Span, prepared: Arrays) -> SpanPrediction:
        """Return the prediction for `span`, which must follow that of the previous call."""
        if span.first_tick == 0:
            self._reset_windows()
        descriptors = np.concatenate([self._descriptors, prepared["descriptors"]], axis=1)
        usable = np.concatenate([self._usable, prepared["usable"]])
        span_usable = usable[_CARRIED_WINDOWS:]
        # Windows of the current block in earlier spans.
        pending = span.first_tick // span.hop_ticks % WINDOWS_PER_BLOCK
        block_of_window = (pending + np.arange(span.windows)) // WINDOWS_PER_BLOCK
        starts_s = span.start_s[0] + _BASELINE_BLOCK_S * (
            np.arange(block_of_window[-1] + 1) - pending / WINDOWS_PER_BLOCK
        )
        complete_count = (pending + span.windows) // WINDOWS_PER_BLOCK
        block_start = _CARRIED_WINDOWS - pending
        complete = slice(block_start, block_start + complete_count * WINDOWS_PER_BLOCK)

        def build_inputs(block_indices: np.ndarray, windows: slice) -> np.ndarray:
            blocks = block_of_window[windows]
            baselines = self._history.get_baselines(block_indices[blocks[0] : blocks[-1] + 1])
            baseline = baselines.select_windows(blocks - blocks[0])
            first = _CARRIED_WINDOWS + windows.start
            context = slice(first - RECENT_WINDOW_COUNT + 1, first + len(blocks))
            return build_network_inputs(descriptors[:, context], usable[context], baseline, self._geometry)

        if complete_count:
            summaries = summarise_blocks(descriptors[:, complete], usable[complete])
            self._history.add_blocks(summaries, starts_s[:complete_count])
        latest = self._history.find_latest_blocks(starts_s)
        inputs = build_inputs(latest, slice(0, span.windows))
        logits, channel_logits = self._compute_logits(inputs, span_usable)
        first_pass_logits = np.append(self._first_pass_logits, logits)
        if complete_count:
            self._history.flag_ictal_blocks(first_pass_logits[complete].reshape(-1, WINDOWS_PER_BLOCK))
        interictal = self._history.replace_ictal_blocks(latest, starts_s)
        if len(indices := np.flatnonzero((interictal != latest).any(axis=1)[block_of_window])):
            changed = slice(indices[0], indices[-1] + 1)
            inputs[:, changed] = new_inputs = build_inputs(interictal, changed)
            logits[changed], channel_logits[changed] = self._compute_logits(new_inputs, span_usable[changed])
        self._descriptors = descriptors[:, -_CARRIED_WINDOWS:].copy()
        self._usable = usable[-_CARRIED_WINDOWS:]
        self._first_pass_logits = first_pass_logits[-_CARRIED_WINDOWS:]
        offsets = self._compute_logit_offset(span.start_s, logits)
        return SpanPrediction(span_usable, inputs, logits, channel_logits, offsets)

    def _compute_logits(self, inputs: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `logits` and `channel_logits` of a `BatchPrediction`."""
        logits = np.full(len(usable), np.nan, np.float32)
        channel_logits = np.full(usable.shape, np.nan, np.float32)
        if usable.any():
            activations = self._classifier.forward(WindowBatch.from_dense(inputs, usable))
            logits[usable.any(axis=1)] = activations.logits
            channel_logits[usable] = activations.channel_logits
        return logits, channel_logits

    def _compute_logit_offset(self, times_s: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Return (windows,): an offset that grows with recent ictal time, so that a long seizure stays in alarm."""
        ictal_s = np.append(self._ictal_times_s, times_s[logits > _ICTAL_LOGIT])
        self._ictal_times_s = ictal_s[ictal_s > times_s[-1] - _OFFSET_LOOKBACK_S]
        limits_s = times_s + TOLERANCE_S - [[0], [_OFFSET_TIMEOUT_S], [_OFFSET_LOOKBACK_S]]
        count, count_before_timeout, count_before_lookback = np.searchsorted(ictal_s, limits_s)
        offsets = np.interp((count - count_before_lookback) * HOP_S, _OFFSET_RAMP_S, (0, _MAX_OFFSET))
        return np.where(count > count_before_timeout, offsets, 0).astype(np.float32)
