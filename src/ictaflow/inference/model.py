"""A saved model in use. Testing a fold, `detect` and a stream all go through here."""

from __future__ import annotations  # lets `help` show types that are imported only for checking

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from ictaflow.code_hash import hash_imported_code, hash_own_package
from ictaflow.detectors.scoring import PreparedReader, ScoreTable, ScoringLoop
from ictaflow.errors import UserError
from ictaflow.files import hash_json
from ictaflow.inference.coverage import check_required_channels, find_unused_labels
from ictaflow.inference.events import EventExtractor
from ictaflow.inference.loading import CustomDetector, open_scorer
from ictaflow.inference.manifest import describe_model, get_model_directory, read_manifest
from ictaflow.inference.result import Detection
from ictaflow.inference.stream import Stream
from ictaflow.io.arrays import is_raw, make_array_header, make_raw_header
from ictaflow.io.header import Header
from ictaflow.io.reader import read_header
from ictaflow.postprocessing import OperatingPoint
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.stay_signal import StaySignal
from ictaflow.training.settings import Hardware


class Model:
    def __init__(
        self, model: str | PathLike[str], hardware: Hardware, detector: CustomDetector = None
    ) -> None:
        self.folder = get_model_directory(model)
        self.manifest = read_manifest(self.folder)
        self.point = OperatingPoint.from_json(self.manifest["operating_point"])
        self.scorer = open_scorer(self.folder, self.manifest, hardware, detector)
        self.detector = self.scorer.detector
        self.layout = self.scorer.fitted.layout
        self.spec = ModelSpec(self.folder.absolute(), hardware, detector)  # how to load it again

    def __str__(self) -> str:
        return describe_model(self.manifest)

    def __repr__(self) -> str:
        return str(self)

    @cached_property
    def cache_key(self) -> str:
        """Return a digest of all that raw scores depend on beside the signal. The threshold is no part of it."""
        hardware = self.scorer.fitted.hardware
        detector_class = type(self.detector)
        user_code = hash_imported_code([detector_class.__module__], follow_own_package=False)
        code = [hash_own_package(), user_code.digest, detector_class.__qualname__]
        return hash_json([self.manifest, hardware.device, hardware.precision, code])

    @property
    def extractor(self) -> EventExtractor:
        return EventExtractor(self.scorer, self.point)

    def detect(
        self,
        recording: Any,
        *,
        channels: Sequence[str] | None = None,
        rate_hz: float | None = None,
        threshold: float | None = None,
    ) -> Detection:
        """Return the events and scores of a file, an `mne.io.Raw`, or microvolts (channels, samples).

        An array needs `channels` and `rate_hz`. `threshold` replaces the model's in this call.
        """
        extractor = self.with_threshold(threshold).extractor
        header = _make_header(recording, channels, rate_hz)
        masked_notes = check_required_channels(self.layout, header)
        signal, notes = open_signal(header)
        stay_signal = StaySignal.from_signal(signal)
        table = ScoringLoop(self.scorer).score_spans(stay_signal, self.scorer.make_spans(signal.segments))
        (result,) = extractor.extract_file_results(
            stay_signal.stay, table, [find_unused_labels(self.layout, header)]
        )
        return Detection(header, result, notes + masked_notes, extractor.point.threshold)

    def stream(self, channels: Sequence[str], rate_hz: float, *, threshold: float | None = None) -> Stream:
        """Return a stream that takes microvolts as they are recorded, and returns each event once it is certain."""
        return Stream(self.with_threshold(threshold).extractor, channels, rate_hz)

    def with_threshold(self, threshold: float | None) -> Model:
        """Return this model with another threshold; itself for None."""
        if threshold is None:
            return self
        if not isinstance(threshold, Real) or isinstance(threshold, bool) or not 0 < float(threshold) <= 1:
            raise UserError(f"the threshold is {threshold!r}; it must be a number above 0, and at most 1")
        model = copy.copy(self)
        model.point = self.point._replace(threshold=float(threshold))
        model.spec = replace(self.spec, threshold=threshold)
        return model

    def check_recording(self, header: Header) -> list[str]:
        """Return notes on a recording's channels, units and reference. Raise UserError if it cannot be read."""
        masked_notes = check_required_channels(self.layout, header)
        return open_signal(header)[1] + masked_notes

    def score_stay(self, signal: StaySignal, read_prepared: PreparedReader | None = None) -> ScoreTable:
        """Return the scorer's table with `raw_score`, the smoothed `score`, and `analysed` as `detect` counts it."""
        table = self.scorer.score_stay(signal, read_prepared)
        return table | {
            "raw_score": table[self.point.candidate],
            "score": self.extractor.smooth_scores(table),
            "analysed": self.extractor.find_analysed_windows(table),
        }


@dataclass(frozen=True)
class ModelSpec:
    """The arguments with which any process can load a model."""

    model: str | PathLike[str]
    hardware: Hardware = field(default_factory=Hardware)
    detector: CustomDetector = None
    threshold: float | None = None

    def load(self) -> Model:
        return Model(self.model, self.hardware, self.detector).with_threshold(self.threshold)


def _make_header(recording: Any, channels: Any, rate_hz: Any) -> Header:
    is_path = isinstance(recording, str | PathLike)
    if is_path or is_raw(recording) or isinstance(recording, Header):
        if channels is not None or rate_hz is not None:
            raise UserError("channels and rate_hz describe an array; a file or a Raw has its own")
        if is_path and Path(recording).is_dir():
            raise UserError(f"{recording}: a directory; give one recording, or use ictaflow.detect")
        if isinstance(recording, Header):
            return recording
        return read_header(Path(recording)) if is_path else make_raw_header(recording)
    if not isinstance(recording, list | tuple) and not hasattr(recording, "__array__"):
        raise UserError(
            f"expected a file's path, an mne.io.Raw or an array of microvolts, not {type(recording).__name__}"
        )
    if channels is None or rate_hz is None:
        raise UserError(
            "an array needs its names and rate, as in detect(microvolts, channels=['Fp1', ...], rate_hz=256); "
            "for several files, use ictaflow.detect"
        )
    return make_array_header(recording, channels, rate_hz)
