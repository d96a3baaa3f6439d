"""The portable page: `review.html`, and the EEG around its events in `review-eeg`, one chunk per file."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from ictaflow.datasets.vocabulary import LabelSettings
from ictaflow.errors import UserError
from ictaflow.files import hash_json, write_bytes
from ictaflow.io.header import MAX_DURATION_S, Header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.progress import track_progress
from ictaflow.reviewing import review_file
from ictaflow.reviewing.chunks import CHUNK_NAME, ChunkReader, count_tiles, find_blocks
from ictaflow.reviewing.page import GENERATOR_TAG, render_page, serialize_study
from ictaflow.reviewing.review_file import Review
from ictaflow.reviewing.study import Study, StudyRecording, read_study

# A study up to this long is copied whole; a longer one's spectrogram reads this much.
MAX_FULL_COPY_S = 2 * 3600
_CONTEXT_S = 30
_INCLUDED_PEAK_COUNT = 30
_EDF_CLOCK_FIELD = slice(168, 184)  # dd.mm.yyhh.mm.ss
# Release 0.3.0 read the labels that begin with an electrode and do not continue with its alias.
_FORMAT_1_CHANNEL_LABEL = re.compile(
    r"(EEG)?[\W_]*(?!(T7\WT3|T3\WT7|T8\WT4|T4\WT8|P7\WT5|T5\WP7|P8\WT6|T6\WP8)$)"
    r"((FP|AF|FC|FT|CP|TP|PO|[FCTPO])(Z|10|[1-9])|[AM0][12]|BTELEFT|BTERIGHT|CROSSTOP)(?![A-Z0-9])"
)


def write_portable(
    path: Path, detections_path: Path, output_directory: Path, settings: LabelSettings
) -> Path:
    """Write the page and return its path. If some recordings fail, raise UserError after writing it."""
    page_path, review_path = output_directory / "review.html", output_directory / review_file.FILE_NAME
    if page_path.exists() and GENERATOR_TAG.encode() not in page_path.read_bytes():
        raise UserError(f"{page_path}: not written by ictaflow, so it is kept; choose another --out")
    stored_review = review_file.read_review(review_path).review
    study = read_study(path, detections_path, output_directory, stored_review, settings)
    review = review_file.select_recordings(stored_review, study.headers.keys())
    stride = math.ceil(sum(recording.header.duration_s for recording in study.recordings) / MAX_FULL_COPY_S)
    chunk_names = _select_chunks(study, review, includes_all=stride == 1)
    reader = ChunkReader(study.headers, stride)
    for name in track_progress(sorted(chunk_names), "chunks of EEG"):
        # A script is the only kind of file that a page opened from disk may load.
        script = b'receiveChunk("%s", %s);\n' % (name.encode(), reader.read_chunk(name))
        write_bytes(output_directory / f"review-eeg/{name}.js", script)
    is_table_partial = not path.is_dir() and bool(study.omitted)
    if is_table_partial:  # other files may be other patients', and a problem's message may name any of them
        problems = (
            ["ictaflow check reports problems in this recording's directory"] if study.label_problems else []
        )
        study = study._replace(omitted=[], label_problems=problems)
    page_data: dict[str, Any] = serialize_study(study) | {
        "review": review,
        "chunk_names": sorted(chunk_names),
        "spectrum_stride": stride,
        "storage_name": hash_json(str(page_path.resolve())),
        "is_table_partial": is_table_partial,
        "is_review_partial": review["actions"] != stored_review["actions"],
    }
    serialized_recordings = (values for stay in page_data["stays"] for values in stay["recordings"])
    for values, recording in zip(serialized_recordings, study.recordings, strict=True):
        values["format_1_key"] = compute_format_1_key(recording.header)
    write_bytes(page_path, render_page(study, page_data))
    review_file.create_empty_review(review_path)
    _remove_stale_chunks(output_directory / "review-eeg", chunk_names)
    if study.errors:
        raise UserError("\n".join([*study.errors, f"{page_path} shows the other recordings"]))
    return page_path


def compute_format_1_key(header: Header) -> str:
    """Return the browser storage key of a recording's decisions in review format 1. It must never change."""
    signal = open_signal(header)[0]
    start = _read_format_1_start(header)
    first_block_hash = ""
    if signal.segments[0].block_count:
        names = {c.name for c in header.channels if _FORMAT_1_CHANNEL_LABEL.match(c.label.strip().upper())}
        channel_mask = [name in names for name in signal.channels]
        first_block_hash = hashlib.sha256(signal.read_block(0, 0).digital[channel_mask].tobytes()).hexdigest()
    return hash_json([header.path.name, header.segments_s, start and start.isoformat(), first_block_hash])


def _read_format_1_start(header: Header) -> datetime | None:
    """Return the start from the EDF's two-digit date, ignoring its `Startdate` as release 0.3.0 did."""
    with header.path.open("rb") as file:
        field = file.read(_EDF_CLOCK_FIELD.stop)[_EDF_CLOCK_FIELD]
    try:
        day, month, year, hour, minute, second = (int(field[i : i + 2]) for i in (0, 3, 6, 8, 11, 14))
        start = datetime(year + (1900 if year >= 85 else 2000), month, day, hour, minute, second)
    except ValueError:
        return None
    delay_s = getattr(header.source, "first_stamp_s", 0)
    return start + timedelta(seconds=delay_s if 0 <= delay_s < MAX_DURATION_S else 0)


def _select_chunks(study: Study, review: Review, includes_all: bool) -> set[str]:
    """Return the names of every spectrogram tile, each file's first block and the blocks around events."""
    peak_scores = sorted(
        peak.confidence or 0 for recording in study.recordings for peak in recording.output.peaks
    )
    min_peak_score = min(peak_scores[-_INCLUDED_PEAK_COUNT:], default=0)
    names = set()
    for stay in study.stays:
        events = stay.join_intervals(
            _list_events(recording, review, min_peak_score) for recording in stay.files
        )
        padded = [(onset_s - _CONTEXT_S, offset_s + _CONTEXT_S) for onset_s, offset_s in events]
        intervals_by_file = stay.split_intervals([(0, stay.duration_s)] if includes_all else padded)
        for (_, header, identity, *_), intervals in zip(stay.files, intervals_by_file, strict=True):
            blocks = (block for interval in [(0, 1), *intervals] for block in find_blocks(header, *interval))
            names |= {
                f"eeg-{identity}-{segment_index}-{block_index}" for segment_index, block_index in blocks
            }
            names |= {f"spectrum-{identity}-{index}" for index in range(count_tiles(header))}
    return names


def _list_events(recording: StudyRecording, review: Review, min_peak_score: float) -> Iterator[Sequence]:
    """Yield the intervals of a recording's detections, highest peaks, labels and decisions."""
    yield from recording.output.detections
    yield from (peak for peak in recording.output.peaks if (peak.confidence or 0) >= min_peak_score)
    yield from recording.labels.seizure_rows or ()
    parts = (part for decision in review["decisions"].values() for part in decision["parts"])
    yield from (
        (part["onset_s"], part["offset_s"]) for part in parts if part["recording"] == recording.identity
    )


def _remove_stale_chunks(directory: Path, current_names: set[str]) -> None:
    """Remove the chunks of earlier builds in any review format, since they may be other patients' EEG."""
    for path in directory.glob("*.js"):
        if path.stem not in current_names and (
            CHUNK_NAME.fullmatch(path.stem) or path.read_bytes().startswith(b'receiveBlock({"name": ')
        ):
            path.unlink()
