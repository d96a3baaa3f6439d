"""Each check yields rows of a measure and its value. Every event comes from `Model.detect`."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy import trials
from benchmarks.accuracy.models import LAB_CORPORA, SEIZURE_FREE_CORPORA
from ictaflow.channels.montage import find_derivable_channels
from ictaflow.datasets.recording import Recording
from ictaflow.errors import UserError
from ictaflow.io.reader import read_header
from ictaflow.metrics.events import DAY_S, compute_onset_delay_s, count_events
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.signal import RATE_HZ, label_windows

IN_CONTEXT_CORPORA = ("chbmit-in-context", "siena-in-context")
_WEARABLE_CHANNELS = ("T7-P7", "T8-P8")
_TRIAL_COUNT = 100
_CHUNK_SAMPLES = RATE_HZ // 4
_BACKGROUND_S = 160
_LEAD_S = 170


class DetectionResult(NamedTuple):
    recording: Recording
    events: list[tuple[float, float]]
    scores: object  # a table, or None if the recording was refused

    @property
    def counts(self):
        return count_events(self.recording.seizures, self.events, self.recording.duration_s)

    def label_seconds(self):
        """Return whether each second is seizure, and whether it is in alarm."""
        centres_s = np.arange(0.5, self.recording.duration_s)
        return [
            label_windows(centres_s, centres_s, intervals)
            for intervals in (self.recording.seizures, self.events)
        ]


def _read_microvolts(corpus, recording, channels):
    signal = open_signal(read_header(corpus.root / recording.name))[0]
    return signal.read(channels, 0, 0, signal.segments[0].tick_count)[0].copy()


def _detect_events(model, recording, source, channels=None):
    try:
        detection = model.detect(source, channels=channels, rate_hz=channels and RATE_HZ)
    except UserError:  # too little of it can be analysed
        return DetectionResult(recording, [], None)
    return DetectionResult(
        recording, [(event.onset_s, event.offset_s) for event in detection.events], detection.scores
    )


def _detect_corpora(validation, names, model=None, gain=1, channels=None):
    results = []
    for corpus in (validation.corpora[name] for name in names):
        for recording in corpus.recordings:
            person_model = model or validation.model_by_person[recording.person]
            if gain == 1 and not channels:
                results.append(_detect_events(person_model, recording, corpus.root / recording.name))
            elif derivable := find_derivable_channels(recording.channels, channels or recording.channels):
                microvolts = gain * _read_microvolts(corpus, recording, derivable)
                results.append(_detect_events(person_model, recording, microvolts, derivable))
    return results


def _average_over_persons(results, get_counts):
    totals = defaultdict(lambda: np.zeros(2))
    for result in results:
        totals[result.recording.person] += get_counts(result)
    return np.mean([count / total for count, total in totals.values() if total])


def _format_sensitivity(results):
    mean = _average_over_persons(
        results, lambda result: (result.counts.true_positive_count, result.counts.reference_count)
    )
    pooled = np.sum([result.counts[:2] for result in results], axis=0)
    return f"{mean:.0%} ({pooled[1]:.0f} of {pooled[0]:.0f})"


def _format_background_in_alarm(results):
    def count_alarm_seconds(result):
        seizure, alarm = result.label_seconds()
        return (alarm & ~seizure).sum(), (~seizure).sum()

    return f"{_average_over_persons(results, count_alarm_seconds):.1%}"


def _format_false_events(results):
    events = sum(result.counts.false_positive_count for result in results)
    recorded_s = sum(result.recording.recorded_s for result in results)
    return f"{events * DAY_S / recorded_s:.1f} a day ({events} in {recorded_s / 3600:.1f} h)"


def _format_auroc(results):
    pairs = defaultdict(list)
    for recording, _, table in (result for result in results if result.scores is not None):
        table = table.dropna()
        labels = label_windows(table["start_s"], table["end_s"], recording.seizures)
        pairs[recording.person].append((labels, table["score"]))
    joined = [[np.concatenate(column) for column in zip(*group, strict=True)] for group in pairs.values()]
    return f"{np.mean([roc_auc_score(*pair) for pair in joined if 0 < pair[0].mean() < 1]):.3f}"


def measure_in_context(validation):
    results = {name: _detect_corpora(validation, [name]) for name in IN_CONTEXT_CORPORA}
    all_results = [result for group in results.values() for result in group]
    yield "Seizures found in context, mean over patients", _format_sensitivity(all_results)
    for name, corpus_results in results.items():
        yield (
            f"  `{name}`: found; AUROC",
            f"{_format_sensitivity(corpus_results)}; {_format_auroc(corpus_results)}",
        )
    yield "The patients' own background in alarm", _format_background_in_alarm(all_results)
    overlapping = [
        sum(start_s < seizure.offset_s and end_s > seizure.onset_s for start_s, end_s in result.events)
        for result in all_results
        for seizure in result.recording.seizures
    ]
    yield "Found seizures that are one event", f"{np.mean([n == 1 for n in overlapping if n]):.0%}"


def measure_seizure_free(validation):
    results = {name: _detect_corpora(validation, [name]) for name in SEIZURE_FREE_CORPORA}
    yield (
        "False events, seizure-free cohorts",
        _format_false_events([r for group in results.values() for r in group]),
    )
    for name, corpus_results in results.items():
        yield f"  `{name}`", _format_false_events(corpus_results)


def measure_original_files(validation):
    for name in ("chbmit", "siena", "onsets"):
        results = _detect_corpora(validation, [name])
        yield (
            f"Original files of `{name}`: found; AUROC",
            f"{_format_sensitivity(results)}; {_format_auroc(results)}",
        )
    delays_s = [
        compute_onset_delay_s(s, result.events) for result in results for s in result.recording.seizures
    ]
    yield "Median error of an event's start, `onsets`", f"{np.nanmedian(np.abs(delays_s)):.1f} s"


def measure_live_delay(validation):
    corpus = validation.corpora["onsets"]
    delays_s = []
    for recording in corpus.recordings:
        eeg = _read_microvolts(corpus, recording, recording.channels)
        stream = validation.model_by_person[recording.person].stream(recording.channels, RATE_HZ)
        onset_s = recording.seizures[0].onset_s
        chunks = np.split(eeg, range(_CHUNK_SAMPLES, eeg.shape[1], _CHUNK_SAMPLES), axis=1)
        raised_s = (stream.time_s for chunk in chunks if stream.push(chunk))
        delays_s.append(next((time_s - onset_s for time_s in raised_s if time_s > onset_s - 30), np.inf))
    yield "Median time from onset to a live alarm, `onsets`, misses included", f"{np.median(delays_s):.1f} s"


def measure_other_gains_and_channels(validation):
    variants = {"A third of the gain": {"gain": 1 / 3}, "Three times the gain": {"gain": 3}}
    for name, change in (variants | {"T7-P7 and T8-P8 alone": {"channels": _WEARABLE_CHANNELS}}).items():
        sensitivity = _format_sensitivity(_detect_corpora(validation, IN_CONTEXT_CORPORA, **change))
        false_events = _format_false_events(_detect_corpora(validation, SEIZURE_FREE_CORPORA, **change))
        yield f"{name}: found; false events", f"{sensitivity}; {false_events}"


def measure_hour_of_seizure(validation):
    """Each patient's seizures are joined at random, with and without some background before them."""
    rng = np.random.default_rng(0)
    fractions = defaultdict(dict)
    for corpus in (validation.corpora[name] for name in IN_CONTEXT_CORPORA):
        for recording in corpus.recordings:
            if recording.person in fractions[0]:
                continue
            eeg = _read_microvolts(corpus, recording, recording.channels)
            seizures = [
                eeg[:, int(s.onset_s * RATE_HZ) : int(s.offset_s * RATE_HZ)] for s in recording.seizures
            ]
            joined = []
            while sum(part.shape[1] for part in joined) < 3600 * RATE_HZ:
                joined.append(seizures[rng.integers(len(seizures))])
            for lead_s in (_LEAD_S, 0):
                hour = np.hstack([eeg[:, : lead_s * RATE_HZ], *joined])[:, : (lead_s + 3600) * RATE_HZ]
                events = _detect_events(
                    validation.model_by_person[recording.person], recording, hour, recording.channels
                ).events
                alarm_s = sum(max(0, end_s - max(start_s, lead_s)) for start_s, end_s in events)
                fractions[lead_s][recording.person] = alarm_s / 3600
    for lead_s, name in ((_LEAD_S, "after background"), (0, "from the first sample")):
        values = np.array(list(fractions[lead_s].values()))
        averages = f"median {np.median(values):.0%}, mean {values.mean():.0%}"
        value = f"{averages}; 90% in {(values >= 0.9).sum()} of {len(values)}"
        yield f"An hour of seizure in alarm, {name}", value


def measure_simulated_trials(validation):
    """Waves are added to seizure-free recordings with 19 electrodes, after 100 s or so."""
    rng = np.random.default_rng(0)
    backgrounds = [
        (
            recording,
            _read_microvolts(corpus, recording, recording.channels)[:, : _BACKGROUND_S * RATE_HZ].copy(),
        )
        for corpus in (validation.corpora[name] for name in ("seizure-free", "mumtaz", "ahepa"))
        for recording in corpus.recordings
        if recording.duration_s >= _BACKGROUND_S
    ]

    def run_trial(trial):
        recording, eeg = backgrounds[rng.integers(len(backgrounds))]
        amplitude_uv, frequency_hz = (
            np.exp(rng.uniform(*np.log(ends))) for ends in (trial.amplitudes_uv, trial.frequencies_hz)
        )
        names = [channel.split("-")[0] for channel in recording.channels]
        waves = trial.generate_waves(
            names, np.arange(trial.duration_s * RATE_HZ) / RATE_HZ, rng, amplitude_uv, frequency_hz
        )
        onset_s = rng.uniform(100, 110)
        eeg = eeg.copy()
        eeg[:, int(onset_s * RATE_HZ) :][:, : waves.shape[1]] += waves
        events = _detect_events(
            validation.model_by_person[recording.person], recording, eeg, recording.channels
        ).events
        return any(end_s > onset_s and start_s < onset_s + trial.duration_s + 10 for start_s, end_s in events)

    for name, typical in trials.TYPICAL_TRIALS.items():
        both = (typical, trials.OUT_OF_RANGE_TRIALS[name])
        fractions = [np.mean([run_trial(trial) for _ in range(_TRIAL_COUNT)]) for trial in both]
        yield (
            f"{name}, simulated: typical; beyond training's ranges",
            "{:.0%}; {:.0%} raise an event".format(*fractions),
        )


def measure_lab_left_out(validation):
    for lab in LAB_CORPORA:
        persons = {recording.person for recording in validation.corpora[lab].recordings}
        model = validation.get_model_without(f"without-{lab}", persons)
        yield (
            f"False events in `{lab}`, left out of training",
            _format_false_events(_detect_corpora(validation, [lab], model)),
        )


CHECKS = {
    "in_context": measure_in_context,
    "seizure_free": measure_seizure_free,
    "original_files": measure_original_files,
    "live_delay": measure_live_delay,
    "simulated_trials": measure_simulated_trials,
    "hour_of_seizure": measure_hour_of_seizure,
    "other_gains_and_channels": measure_other_gains_and_channels,
    "lab_left_out": measure_lab_left_out,
}
