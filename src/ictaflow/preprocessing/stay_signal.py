"""The samples of a stay's files as one `Signal`."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby

import numpy as np

from ictaflow.io.header import Header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.signal import BLOCK_TICKS, TICK_SAMPLES, Block, Signal, Span
from ictaflow.preprocessing.stay import Stay


class StaySignal:
    """A stay's signal in the montage of each of its files. Channels that another file lacks are faulty there."""

    def __init__(
        self, stay: Stay, channels_by_file: Sequence[Sequence[str]], open_file: Callable[[int], Signal]
    ) -> None:
        """`open_file(index)` is called when samples are needed, and never for a file without channels."""
        self.stay = stay
        self.channels_by_file = [tuple(channels) for channels in channels_by_file]
        self._open_file = lru_cache(maxsize=2)(open_file)
        self._signal: Signal | None = None

    @classmethod
    def from_signal(cls, signal: Signal) -> StaySignal:
        """Return the stay that consists of one file."""
        return cls(Stay([signal]), [signal.channels], lambda _: signal)

    @classmethod
    def from_headers(cls, stay: Stay, headers: Sequence[Header | None]) -> StaySignal:
        """Return the signal that is read from the recordings. None stands for a file that is not available."""
        available = {index: header for index, header in enumerate(headers) if header}
        channels_by_file = [header.channel_names if header else () for header in headers]
        return cls(stay, channels_by_file, lambda index: open_signal(available[index])[0])

    def get_signal(self, channels: tuple[str, ...]) -> Signal:
        """Return the whole stay in `channels`."""
        if self.channels_by_file == [channels]:
            return self._open_file(0)
        if self._signal is None or self._signal.channels != channels:
            self._signal = Signal(channels, self.stay.segments, partial(self._read_block, channels))
        return self._signal

    def split_by_montage(self, span: Span) -> Iterator[tuple[tuple[str, ...], Span]]:
        """Yield the runs of windows whose centres lie in files with equal channels, with those channels."""
        parts = self.stay.segment_parts[span.segment_index]
        centres = span.first_tick + span.hop_ticks * np.arange(span.windows) + span.window_ticks / 2
        part_indices = np.searchsorted([part.first_tick for part in parts], centres, "right") - 1
        first = 0
        for channels, run in groupby(
            self.channels_by_file[parts[i].file_index] for i in part_indices.tolist()
        ):
            count = len(list(run))
            yield channels, span.slice_windows(first, count)
            first += count

    def _read_block(self, channels: tuple[str, ...], segment: int, block_index: int) -> Block:
        parts = self.stay.segment_parts[segment]
        tick = block_index * BLOCK_TICKS
        stop = min(tick + BLOCK_TICKS, self.stay.segments[segment].tick_count)
        blocks = []
        while tick < stop:
            index = bisect_right(parts, tick, key=lambda part: part.first_tick) - 1
            part = parts[index]
            file_block_index, first = divmod(tick - part.first_tick, BLOCK_TICKS)
            part_stop = parts[index + 1].first_tick if index + 1 < len(parts) else stop
            count = min(stop - tick, part_stop - tick, BLOCK_TICKS - first)
            recorded = self.channels_by_file[part.file_index]
            if recorded:
                block = self._open_file(part.file_index).read_block(part.segment_index, file_block_index)
                block = _slice_block(block, first, first + count)
            else:
                block = _make_faulty_block(0, count)
            blocks.append(block if recorded == channels else _select_channels(block, recorded, channels))
            tick += count
        return _concatenate_blocks(blocks)


def _make_faulty_block(channel_count: int, tick_count: int) -> Block:
    digital = np.zeros((channel_count, tick_count * TICK_SAMPLES), np.int16)
    scale = np.array([np.ones(channel_count), np.zeros(channel_count)])
    return Block(digital, scale, np.ones((channel_count, tick_count), bool))


def _select_channels(block: Block, recorded: Sequence[str], channels: Sequence[str]) -> Block:
    selected = _make_faulty_block(len(channels), block.faulty.shape[1])
    targets = [index for index, name in enumerate(channels) if name in recorded]
    sources = np.array([recorded.index(channels[index]) for index in targets], int)
    selected.digital[targets] = block.get_samples(sources, slice(None))
    selected.scale[:, targets] = block.scale[:, sources]
    selected.faulty[targets] = block.faulty[sources]
    return selected


def _slice_block(block: Block, first_tick: int, stop_tick: int) -> Block:
    if stop_tick - first_tick == block.faulty.shape[1]:
        return block
    digital = block.get_samples(slice(None), slice(first_tick * TICK_SAMPLES, stop_tick * TICK_SAMPLES))
    return Block(digital, block.scale, block.faulty[:, first_tick:stop_tick])


def _concatenate_blocks(blocks: Sequence[Block]) -> Block:
    """Return the blocks end to end. If their scales differ, the result holds microvolts."""
    if len(blocks) == 1:
        return blocks[0]
    samples = [block.get_samples(slice(None), slice(None)) for block in blocks]
    scale = blocks[0].scale
    if not all(np.array_equal(block.scale, scale) for block in blocks):
        scales = [block.scale.astype(np.float32)[..., None] for block in blocks]
        samples = [digital * gain + offset for digital, (gain, offset) in zip(samples, scales, strict=True)]
        scale = _make_faulty_block(len(samples[0]), 0).scale
    return Block(np.hstack(samples), scale, np.hstack([block.faulty for block in blocks]))
