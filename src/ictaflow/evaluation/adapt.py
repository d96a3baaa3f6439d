"""`adapt`: a copy of a `channelwise` model whose classifier is fine-tuned on one patient."""

import copy
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.recording import Recording, count_seizures
from ictaflow.datasets.seizure_table import find_seizure_tables
from ictaflow.detectors.base import Arrays
from ictaflow.detectors.channelwise.adaptation import adapt_classifier
from ictaflow.detectors.channelwise.detector import ChannelwiseDetector
from ictaflow.detectors.channelwise.network import Classifier
from ictaflow.detectors.channelwise.training import save_classifier
from ictaflow.detectors.scoring import Scorer
from ictaflow.errors import UserError
from ictaflow.evaluation import evaluate, leakage
from ictaflow.evaluation.evaluate import check_outside_inputs
from ictaflow.evaluation.excerpts import Excerpt, choose_excerpts, list_seizure_intervals
from ictaflow.formatting import format_count, format_precise_duration, format_truncated
from ictaflow.inference.manifest import INHERITED_SCORES, check_model_directory_unused, write_derived_model
from ictaflow.inference.model import Model
from ictaflow.inference.pseudonyms import pseudonymise
from ictaflow.intervals import clip_intervals
from ictaflow.metrics.events import SZCORE_RULES, EventCounts
from ictaflow.metrics.scored_stay import ScoredFile, ScoredStay
from ictaflow.preprocessing.signal import label_windows
from ictaflow.preprocessing.stay_signal import StaySignal
from ictaflow.progress import track_progress

_MAX_DURATION_S = 24 * 3600
_REFERENCE_SAMPLES_PER_S = 24 * 256  # above this data rate, proportionally fewer hours are read
_MIN_DURATION_S = 20 * 60
_MIN_RETAINED_FRACTION = 0.9  # of the detected seizures, after suppressing false positives
_SUPPRESSION_MARGIN = 0.5  # in logits; background within this of the threshold is suppressed too
_CONFIDENT_SCORE = 0.5  # a detection with this peak score is more probably a seizure than background
_MAX_LISTED_PERSONS = 5
_MAX_LISTED_EVENTS = 20


class _PreparedExcerpt:
    """An excerpt with the detector's input, which is computed once for all passes."""

    def __init__(self, excerpt: Excerpt, model: Model) -> None:
        self.recording = excerpt.recording
        self.open_signal = excerpt.open_signal
        signal = excerpt.open_signal()
        self._spans = model.scorer.make_spans(signal.segments)
        self._prepared = {span: model.detector.prepare(signal, span) for span in self._spans}

    def read_prepared(self, span_index: int) -> Arrays:
        return self._prepared[self._spans[span_index]]

    def compute_scores(self, model: Model) -> ScoredStay:
        signal = StaySignal.from_signal(self.open_signal())
        columns = model.score_stay(signal, lambda _, span: self._prepared[span])
        table = pd.DataFrame(columns)[["start_s", "end_s", "score"]]
        labels = label_windows(table["start_s"], table["end_s"], self.recording.seizures)
        file = ScoredFile(self.recording, table.assign(seizure=labels), model.point, model.detector.hop_s)
        return ScoredStay([file])


def check_adaptable(model: Model) -> None:
    if not isinstance(model.detector, ChannelwiseDetector):
        kind = (
            "the earlier channelwise (formats 1 to 3)"
            if model.manifest["retired"]
            else model.manifest["detector"]
        )
        raise UserError(
            f"{model.folder}: a model of {kind}, which cannot be adapted. Adapt `builtin` or a new channelwise "
            "model, or give this one a threshold for the patient with `ictaflow calibrate`"
        )


@threadpool_limits.wrap(1, "blas")  # rounding depends on the thread count
def adapt_model(model: Model, corpus: Corpus, output_directory: Path) -> None:
    person = _get_single_person(corpus)
    check_outside_inputs(output_directory, [model.folder, corpus.root])
    check_model_directory_unused(output_directory)
    evaluate.check_any_readable(model, [corpus])
    recordings = [recording for recording in corpus.recordings if model.layout.can_read(recording.channels)]
    samples_per_s = max(len(recording.channels) * max(recording.rates_hz) for recording in recordings)
    max_duration_s = max(_MIN_DURATION_S, _MAX_DURATION_S * min(1, _REFERENCE_SAMPLES_PER_S / samples_per_s))
    excerpts = choose_excerpts(corpus, recordings, max_duration_s)
    sources = [_PreparedExcerpt(excerpt, model) for excerpt in track_progress(excerpts, "excerpts read")]
    scored = [source.compute_scores(model) for source in sources]
    if not any((~stay.labels & ~np.isnan(stay.scores)).any() for stay in scored):
        raise UserError(
            f"{corpus.root}: no background that the model can analyse; is the signal flat, or all of it seizure?"
        )
    _check_detections_reviewed(corpus, excerpts, scored)
    used_files = {recording.name: recording for excerpt in excerpts for recording in excerpt.files}
    point = model.manifest["operating_point"] | {"threshold": model.point.threshold}
    with tempfile.TemporaryDirectory() as temporary_directory:
        outcome = _fine_tune(model, sources, scored, Path(temporary_directory))
        files = {file.name: file for file in sorted(Path(temporary_directory).iterdir())}
        summary = f"Adapted to one patient ({corpus.evidence}), on {_format_data_size(recordings, sources)}."
        origin = {
            "kind": "adapt",
            "summary": "\n".join([f"{summary} {outcome}", *_generate_warnings(model, corpus, recordings)]),
            "person": pseudonymise(person),
            leakage.ADAPTATION_HASHES_KEY: sorted(
                leakage.hash_sampled_blocks(corpus, list(used_files.values())).values()
            ),
        }
        changes = {"operating_point": _remove_measurements(point) if files else point}
        write_derived_model(output_directory, model.folder, origin, changes, files)


def _fine_tune(
    model: Model, sources: Sequence[_PreparedExcerpt], scored: Sequence[ScoredStay], directory: Path
) -> str:
    """Write the model's changed files, if any, into `directory`, and return a summary of their effect."""
    assert isinstance(model.detector, ChannelwiseDetector)
    prior_logit = model.detector.prior_logit
    threshold_logit = float(_compute_logits(np.array(model.point.threshold)) - prior_logit)
    classifier = Classifier.load(model.folder)

    def tune_and_count(min_suppressed_logit: float) -> EventCounts | None:
        starts_s = [
            stay.timeline.start_s[_compute_logits(stay.scores) - prior_logit > min_suppressed_logit]
            for stay in scored
        ]
        if (result := adapt_classifier(classifier, sources, starts_s, threshold_logit)) is None:
            return None
        tuned_classifier, augmented = result
        save_classifier(directory, tuned_classifier, [augmented])
        tuned = copy.copy(model)
        tuned.scorer = Scorer(model.detector, model.scorer.fitted._replace(folder=directory))
        return _count_events(source.compute_scores(tuned) for source in sources)

    before = _count_events(scored)
    after = tune_and_count(threshold_logit - _SUPPRESSION_MARGIN)
    if after is None:
        return "They hold no analysed seizure and nothing near a false event, so the copy scores as its source does."
    # If the second attempt has no seizure window to train on, it writes nothing and the first attempt's files remain.
    if after.true_positive_count >= _MIN_RETAINED_FRACTION * before.true_positive_count or not (
        fallback := tune_and_count(np.inf)
    ):
        return _format_outcome(before, after)
    return (
        f"{_format_outcome(before, fallback)}\nFalse-positive suppression skipped: detected seizures would fall "
        f"from {before.true_positive_count} to {after.true_positive_count} (minimum {_MIN_RETAINED_FRACTION:.0%}). "
        "Check whether the false events are unlabelled seizures."
    )


def _compute_logits(scores: np.ndarray) -> np.ndarray:
    scores = scores.astype(np.float64).clip(1e-9, 1 - 1e-9)
    return np.log(scores / (1 - scores))


def _count_events(stays: Iterable[ScoredStay]) -> EventCounts:
    return EventCounts.sum_counts(stay.count_events(stay.detections) for stay in stays)


def _get_single_person(corpus: Corpus) -> str:
    persons = sorted({recording.person for recording in corpus.recordings})
    if len(persons) > 1:
        names = ", ".join(persons[:_MAX_LISTED_PERSONS]) + (
            ", ..." if len(persons) > _MAX_LISTED_PERSONS else ""
        )
        raise UserError(
            f"{corpus.root}: holds {len(persons)} persons ({names}), and adapt tunes a model to one. "
            "Give it a directory with one patient's recordings and labels. If these are one patient, "
            "give them one id in the table's `person` column, or under Export in the review"
        )
    return persons[0]


def _check_detections_reviewed(
    corpus: Corpus, excerpts: Sequence[Excerpt], scored: Sequence[ScoredStay]
) -> None:
    """Raise UserError if a confident detection is neither a labelled seizure nor rejected by a reviewer."""
    lines = [
        f"  {name}: {math.floor(start_s)} to {math.ceil(end_s)} s ({cause})"
        for excerpt, stay in zip(excerpts, scored, strict=True)
        for name, start_s, end_s in _find_confident_false_events(excerpt, stay)
        if (cause := _explain_missing_review(corpus, name))
    ]
    if count := len(lines):
        listing = format_truncated(lines, _MAX_LISTED_EVENTS, "\n")
        raise UserError(
            f"{corpus.root}: the model finds {format_count(count, 'probable seizure')} that no reviewer has "
            f"labelled or rejected, and adapt would learn to ignore such events:\n{listing}\n"
            "Run `ictaflow detect` with this model and `ictaflow review`, accept or reject each event, and export "
            "seizures.csv again. Or edit seizures.csv: add a row for each event that is a seizure, and put your name "
            "in a column `reviewer` in the file's rows to reject its other events."
        )


def _find_confident_false_events(excerpt: Excerpt, scored: ScoredStay) -> Iterator[tuple[str, float, float]]:
    """Yield the file name, start and end of each file's part of the confident detections far from any seizure."""
    seizures = list_seizure_intervals(excerpt.stay)
    for first, last in zip(*scored.timeline.find_runs(scored.alarms), strict=True):
        start_s = excerpt.interval_s[0] + scored.timeline.covered_start_s[first]
        end_s = excerpt.interval_s[0] + scored.timeline.covered_end_s[last]
        is_labelled = clip_intervals(
            seizures, start_s - SZCORE_RULES.toleranceEnd, end_s + SZCORE_RULES.toleranceStart
        )
        if not is_labelled and np.nanmax(scored.scores[first : last + 1]) >= _CONFIDENT_SCORE:
            for index, interval in excerpt.stay.split_interval(start_s, end_s):
                yield excerpt.stay.files[index].name, *interval


def _explain_missing_review(corpus: Corpus, name: str) -> str | None:
    """Return why the table does not reject the unlabelled detections in recording `name`; None if it does."""
    header = corpus.headers[name]
    if header.path not in corpus.reviewers:
        return "no row of this file names a reviewer"
    if header.path in corpus.unfinished_reviews:
        return "its review has undecided events"
    (table,) = find_seizure_tables(corpus.root)
    if max(file.stat().st_mtime for file in (header.path, *header.files)) > table.stat().st_mtime:
        return f"the file was modified after {table.name}"
    return None


def _remove_measurements(point: Mapping[str, Any]) -> dict[str, Any]:
    """Return the operating point without the figures that were measured on the source model's scores."""
    return {
        **point,
        "measures": {},
        "unsmoothed": dict.fromkeys(point["unsmoothed"]),
        "persons": [],
        "little_background": True,
        "background_h": 0.0,
        "scores": INHERITED_SCORES,
    }


def _format_data_size(recordings: Sequence[Recording], sources: Sequence[_PreparedExcerpt]) -> str:
    sampled_s = sum(source.recording.recorded_s for source in sources)
    recorded_s = sum(recording.recorded_s for recording in recordings)
    total = (
        f"{format_precise_duration(recorded_s)} with {format_count(count_seizures(recordings), 'seizure')}"
    )
    return (
        total
        if sampled_s > 0.99 * recorded_s
        else f"a sample of {format_precise_duration(sampled_s)} from {total}"
    )


def _format_outcome(before: EventCounts, after: EventCounts) -> str:
    found = f"from {before.true_positive_count} to {after.true_positive_count} of {after.reference_count}"
    return (
        f"In that time {f'seizures found went {found}, and ' if after.reference_count else ''}"
        f"false events went from {before.false_positive_count} to {after.false_positive_count}; "
        "expect a smaller gain on new recordings. The copy is for this patient only, and the source model's "
        "figures do not apply to it."
    )


def _generate_warnings(model: Model, corpus: Corpus, recordings: Sequence[Recording]) -> Iterator[str]:
    person = pseudonymise(recordings[0].person)
    if any(step.get("person", person) != person for step in model.manifest["derived_from"]):
        yield "Its source was adapted to another person id. If that is someone else, adapt the original model."
    if len({header.patient_key for header in corpus.headers.values()} - {""}) > 1:
        yield "The files' headers name different patients, though the labels give them one id."
    if skipped_count := len(corpus.recordings) - len(recordings):
        yield f"Skipped {format_count(skipped_count, 'recording')} with too few channels."
