"""A recording's events and coverage as EDF+ annotations."""

import tempfile
from datetime import datetime
from pathlib import Path

from ictaflow.detection.records import DetectionRecord
from ictaflow.formatting import format_duration
from ictaflow.intervals import complement_intervals


def serialize_edf_annotations(record: DetectionRecord, start: datetime) -> bytes:
    """Return an EDF+ file that holds only annotations, which viewers import onto the recording."""
    import pyedflib

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "annotations.edf"
        with pyedflib.EdfWriter(str(path), 0) as writer:
            writer.setStartdatetime(start.replace(microsecond=0))
            for onset_s, duration_s, text in sorted(_list_annotations(record)):
                writer.writeAnnotation(onset_s + start.microsecond / 1e6, duration_s or -1, text)
        return path.read_bytes()


def _list_annotations(record: DetectionRecord) -> list[tuple[float, float, str]]:
    """Return onset, duration and text. Each electrode has its own annotation, since texts are cut at 40 bytes."""
    intervals = [
        (onset_s, offset_s, f"Seizure? {confidence:.2f} {' '.join(channels[:3])}".strip())
        for onset_s, offset_s, confidence, channels in record.events
    ]
    if not record.events:
        analysed = complement_intervals(record.unanalysed, record.duration_s)
        intervals += [(start_s, end_s, "No seizure detected") for start_s, end_s in analysed]
    intervals += [(start_s, end_s, "Not analysed") for start_s, end_s in record.unanalysed]
    notes = [f"{name} lost for {format_duration(lost_s)}" for name, lost_s in record.lost_s.items()]
    notes += [f"Not used: {label}" for label in record.unused]
    if record.model_threshold is not None:
        notes.append(f"Threshold set to {record.threshold:g}")
    return [(start, end - start, text) for start, end, text in intervals] + [(0, 0, n) for n in notes]
