"""`channelwise`: scores each channel relative to its baseline and to the other channels, for any montage."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.channels.montage import choose_bipolar_montage
from ictaflow.detectors.base import Arrays, Detector, Fitted, Piece, PieceScorer, ScoredRecording, TrainingSet
from ictaflow.detectors.channelwise import settings
from ictaflow.detectors.channelwise.descriptors import (
    compute_channel_descriptors,
    compute_geometry,
    read_slopes,
)
from ictaflow.detectors.channelwise.network import Classifier, sigmoid
from ictaflow.detectors.channelwise.streaming import StreamingClassifier
from ictaflow.detectors.scoring import Scorer, score_cached_recordings
from ictaflow.preprocessing.signal import Signal, Span


class ChannelwiseDetector(Detector):
    Settings = settings.ChannelwiseSettings
    config_section = "channelwise"
    window_s = settings.WINDOW_S
    hop_s = settings.HOP_S
    history_s = settings.HISTORY_S
    margin_s = 0
    input_name = "channel_descriptors"
    input_settings = ()
    _cached_folds: tuple[TrainingSet, Any] | None = None  # from `fit`, for reuse by `score_out_of_fold`

    @property
    def prior_logit(self) -> float:
        """Return the offset that corrects logits, which are trained on nearly balanced classes, to `prior`."""
        return math.log(self.settings.prior / (1 - self.settings.prior))

    def get_calibration_defaults(self, little_background: bool) -> dict[str, Any]:
        return {
            "objective": "event-budget",
            "false_events_per_day": 2,
            "tail_logit": 0.7,  # about 0.5 on held-out persons
            "smoothing_s": [10],
            "min_run_s": [0],
            "hold": 3,
            "join_s": 10,
        }

    def prepare(self, signal: Signal, span: Span) -> Arrays:
        """Return `descriptors` (DESCRIPTOR_NAMES, windows, channels) and the mask `usable` (windows, channels)."""
        lead_windows = int(span.first_tick > 0)  # spectral flux needs the previous window
        span = span.slice_windows(-lead_windows, span.windows + lead_windows)
        montage = choose_bipolar_montage(signal.channels)
        slopes, usable_ticks = read_slopes(
            signal, montage, span.segment_index, span.first_tick, span.stop_tick
        )
        usable_hops = usable_ticks.reshape(len(montage), -1, span.hop_ticks).min(axis=2).T
        usable = usable_hops[:-1] & usable_hops[1:]
        descriptors = compute_channel_descriptors(slopes, compute_geometry(montage), usable)
        return {"descriptors": descriptors[:, lead_windows:], "usable": usable[lead_windows:]}

    def fit(self, training: TrainingSet, folder: Path) -> None:
        # Imported here because it needs scipy, which scoring must not load.
        from ictaflow.detectors.channelwise.training import augment_folds, fit_classifier, save_classifier

        folds = augment_folds(training, self.settings)
        classifier = fit_classifier(folds, self.settings, training.seed)
        save_classifier(folder, classifier, [fold.examples for fold in folds if fold.examples is not None])
        self._cached_folds = (training, folds) if training.inner_folds else None

    def load(self, fitted: Fitted) -> PieceScorer:
        return partial(self._score_piece, Classifier.load(fitted.folder))

    def score_out_of_fold(self, training: TrainingSet, folder: Path) -> Iterator[ScoredRecording]:
        """Yield each inner fold's scores from a fit on the others. All fits share the augmented examples."""
        from ictaflow.detectors.channelwise.training import augment_folds, fit_classifier

        cached, self._cached_folds = self._cached_folds, None
        folds = cached[1] if cached and cached[0] is training else augment_folds(training, self.settings)
        fitted = Fitted(folder, training.layout, self.candidates, training.hardware)
        for held_out in folds:
            training_folds = [fold for fold in folds if fold is not held_out]
            classifier = fit_classifier(training_folds, self.settings, training.seed)
            scorer = Scorer(self, fitted, partial(self._score_piece, classifier))
            yield from score_cached_recordings(scorer.score_stay, held_out.sources, self)

    def _score_piece(self, classifier: Classifier, piece: Piece) -> Arrays:
        montage = choose_bipolar_montage(piece.signal.channels)
        if "classifier" not in piece.memory:
            piece.memory["classifier"] = StreamingClassifier(classifier, montage)
        prediction = piece.memory["classifier"].predict_span(piece.span, piece.prepared)
        probability = sigmoid(prediction.logits + prediction.logit_offsets + self.prior_logit)
        # A channel's score is `probability` times the square root of its odds ratio to the strongest channel.
        log_ratios = prediction.channel_logits - np.fmax.reduce(prediction.channel_logits, axis=1)[:, None]
        channel_scores = np.where(prediction.usable, probability[:, None] * np.exp(log_ratios / 2), 0)
        return {"probability": probability} | {
            f"channel:{name}": scores for name, scores in zip(montage, channel_scores.T, strict=True)
        }
