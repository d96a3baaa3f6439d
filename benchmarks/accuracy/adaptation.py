"""`python -m benchmarks.accuracy.adaptation EEG --work DIR` prints the table of `adapt` in docs/models.md.

Each held-out patient in context with four seizures or more gets two copies of their fold's model. One is adapted on
their recording up to a minute before the third seizure, and one on the same without its seizures.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import edfio
import numpy as np
import pandas as pd

import ictaflow
from benchmarks.accuracy import trials
from benchmarks.accuracy.checks import IN_CONTEXT_CORPORA, DetectionResult
from benchmarks.accuracy.models import SEIZURE_FREE_CORPORA, CrossValidation
from ictaflow.datasets.recording import count_seizures
from ictaflow.detectors.channelwise.clips import find_background_intervals
from ictaflow.io.arrays import make_array_header
from ictaflow.metrics.scored_stay import make_timeline
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.signal import RATE_HZ
from ictaflow.preprocessing.stay_signal import StaySignal

_ABSENCE_COUNT = 10  # for each patient
_BACKGROUND_S = 130
_COLUMNS = ("Before", "Adapted on two seizures", "Adapted on background alone")


def _write_corpus(directory, source, recording, intervals_s):
    """Write each interval of a recording as a file of its own, with a table of the seizures in them."""
    directory.mkdir()
    rows = ["file,person,onset_s,offset_s,reviewer"]
    for start_s, end_s in np.array(intervals_s, int):
        edf = edfio.read_edf(source)
        edf.slice_between_seconds(start_s, end_s)
        name = f"from-{start_s}.edf"
        edf.write(directory / name)
        inside = [s for s in recording.seizures if start_s <= s.onset_s < end_s]
        times = [f"{s.onset_s - start_s},{s.offset_s - start_s}" for s in inside]
        rows += [f"{name},{recording.person},{interval},corpus" for interval in times or [","]]
    (directory / "seizures.csv").write_text("\n".join(rows) + "\n")
    return directory


def _adapt_models(model, corpus, recording, cut_s, scratch_directory):
    first = recording._replace(segments_s=((0, cut_s),), seizures=recording.seizures[:2])
    for name, intervals_s in (
        ("all", first.segments_s),
        ("background", find_background_intervals(first, 1, 2)),
    ):
        data = _write_corpus(scratch_directory / name, corpus.root / recording.name, first, intervals_s)
        yield ictaflow.load_model(ictaflow.adapt(model, data, out=scratch_directory / f"{name}-model"))


def _detect_with_models(models, header, recording):
    """Return each model's result. Their input is the same, and is most of the work, so it is prepared once."""
    signal = open_signal(header)[0]
    prepared = {
        span: models[0].detector.prepare(signal, span)
        for span in models[0].scorer.make_spans(signal.segments)
    }
    results = []
    for model in models:
        table = pd.DataFrame(model.score_stay(StaySignal.from_signal(signal), lambda _, span: prepared[span]))
        timeline = make_timeline(table, "score", model.detector.hop_s)
        results.append(
            DetectionResult(
                recording, timeline.find_intervals(timeline.find_alarms(table["score"], model.point)), table
            )
        )
    return results


def _count_after_cut(result, cut_s):
    """Return the seizures missed, the seizures, and the seconds of background in alarm and in all, after the cut."""
    seizures = tuple(seizure for seizure in result.recording.seizures if seizure.onset_s > cut_s)
    counts = result._replace(recording=result.recording._replace(seizures=seizures)).counts
    seizure, alarm = (flags[cut_s:] for flags in result.label_seconds())
    return (
        counts.reference_count - counts.true_positive_count,
        counts.reference_count,
        (alarm & ~seizure).sum(),
        (~seizure).sum(),
    )


def _count_detected_absences(models, backgrounds, rng):
    trial = trials.TYPICAL_TRIALS["Absence of 10 s"]
    detected = []
    for _ in range(_ABSENCE_COUNT):
        corpus, recording = backgrounds[rng.integers(len(backgrounds))]
        signal = open_signal(corpus.headers[recording.name])[0]
        eeg = signal.read(recording.channels, 0, 0, 2 * _BACKGROUND_S)[0].copy()
        names = [channel.split("-")[0] for channel in recording.channels]
        time_s = np.arange(trial.duration_s * RATE_HZ) / RATE_HZ
        waves = trial.generate_waves(
            names, time_s, rng, rng.uniform(*trial.amplitudes_uv), rng.uniform(*trial.frequencies_hz)
        )
        eeg[:, 100 * RATE_HZ :][:, : len(time_s)] += waves
        labelled = recording._replace(
            segments_s=((0, _BACKGROUND_S),), seizures=((100, 100 + trial.duration_s),)
        )
        results = _detect_with_models(models, make_array_header(eeg, recording.channels, RATE_HZ), labelled)
        detected.append([result.counts.true_positive_count for result in results])
    return np.sum(detected, axis=0)


def _list_held_out(validation, names, model):
    corpora = (validation.corpora[name] for name in names)
    return [(c, r) for c in corpora for r in c.recordings if validation.model_by_person[r.person] is model]


def _measure_patient(validation, person, source, rng):
    """Return each measure's numerators and denominators, for the source and for its two copies."""
    in_fold = _list_held_out(validation, IN_CONTEXT_CORPORA, source)
    corpus, first = next((corpus, recording) for corpus, recording in in_fold if recording.person == person)
    cut_s = int(first.seizures[2].onset_s) - 60
    with tempfile.TemporaryDirectory() as scratch_directory:
        models = [source, *_adapt_models(source, corpus, first, cut_s, Path(scratch_directory))]
    sums = defaultdict(lambda: np.zeros((len(models), 2)))
    seizure_free = _list_held_out(validation, SEIZURE_FREE_CORPORA, source)
    for corpus, recording in in_fold + seizure_free:
        results = _detect_with_models(models, corpus.headers[recording.name], recording)
        if recording.person == person:
            later = np.array(
                [_count_after_cut(result, cut_s if recording is first else 0) for result in results]
            )
            sums["missed"] += later[:, :2]
            sums["in alarm"] += later[:, 2:]
        elif recording.seizures:
            sums["others"] += [
                (result.counts.true_positive_count, result.counts.reference_count) for result in results
            ]
        else:
            sums["false"] += [
                (result.counts.false_positive_count, recording.recorded_s / 3600) for result in results
            ]
    backgrounds = [(c, r) for c, r in seizure_free if len(r.channels) >= 19 and r.duration_s >= _BACKGROUND_S]
    sums["absences"] += [
        (detected, _ABSENCE_COUNT) for detected in _count_detected_absences(models, backgrounds, rng)
    ]
    return sums


def generate_rows(validation):
    by_person = defaultdict(list)
    for name in IN_CONTEXT_CORPORA:
        for recording in validation.corpora[name].recordings:
            by_person[recording.person].append(recording)
    rng = np.random.default_rng(0)
    patients = [person for person, recordings in by_person.items() if count_seizures(recordings) >= 4]
    measured = [
        _measure_patient(validation, person, validation.model_by_person[person], rng) for person in patients
    ]

    def format_totals(key, template):
        return [template.format(*pair) for pair in sum(sums[key] for sums in measured)]

    missed = np.array([sums["missed"][:, 0] / sums["missed"][:, 1] for sums in measured])
    in_alarm = np.array([sums["in alarm"][:, 0] / sums["in alarm"][:, 1] for sums in measured])
    yield f"Later seizures missed, {len(patients)} patients", format_totals("missed", "{:.0f} of {:.0f}")
    yield "The same, mean over patients", [f"{fraction:.0%}" for fraction in missed.mean(axis=0)]
    with_misses = missed[missed[:, 0] > 0]
    halved = (with_misses[:, 1:] <= with_misses[:, :1] / 2).sum(axis=0)
    yield "Patients whose misses were halved", ["", *(f"{count} of {len(with_misses)}" for count in halved)]
    yield (
        "Later background in alarm, mean over patients",
        [f"{fraction:.1%}" for fraction in in_alarm.mean(axis=0)],
    )
    rises = (in_alarm - in_alarm[:, :1]).max(axis=0)
    yield "Its greatest rise in one patient", ["", *(f"{rise:.1%}" for rise in rises[1:])]
    yield "Other patients' seizures found", format_totals("others", "{:.0f} of {:.0f}")
    yield "Simulated absences found", format_totals("absences", "{:.0f} of {:.0f}")
    yield "False events in other, seizure-free persons", format_totals("false", "{:.0f} in {:.0f} h")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "eeg", type=Path, help="the directory in which the archives of ../shared/eeg are unpacked"
    )
    parser.add_argument(
        "--work", type=Path, required=True, help="as for benchmarks.accuracy, which it can share"
    )
    parser.add_argument("--tools", type=Path, default=Path("../shared/tools"), help="holds in_context.py")
    arguments = parser.parse_args()
    print(f"| Held-out persons (excerpts) | {' | '.join(_COLUMNS)} |\n|---|---|---|---|")
    for measure, values in generate_rows(CrossValidation(arguments.eeg, arguments.tools, arguments.work)):
        print(f"| {measure} | {' | '.join(values)} |", flush=True)
