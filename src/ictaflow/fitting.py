"""From labelled recordings to a saved model. The workflow's rules call the same stages as `fit_model`."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ictaflow.calibration.settings import CalibrationSettings
from ictaflow.channels.montage import Layout
from ictaflow.datasets import splits
from ictaflow.datasets.recording import Recording, count_seizures
from ictaflow.datasets.settings import SplitSettings
from ictaflow.datasets.shards import CachedRecording, get_sample_digests
from ictaflow.detectors.base import Detector, Fitted, ScoredRecording, TrainingSet
from ictaflow.detectors.scoring import Scorer, score_cached_recordings
from ictaflow.errors import UserError
from ictaflow.files import read_network_metadata, write_atomically
from ictaflow.inference.manifest import (
    MANIFEST_NAME,
    check_model_directory_unused,
    get_calibration_warning,
    write_model,
)
from ictaflow.inference.pseudonyms import pseudonymise_manifest
from ictaflow.progress import log
from ictaflow.training.settings import Hardware


class FitPlan(NamedTuple):
    layout: Layout
    train: list[str]  # this and the next two are person ids
    validation: list[str]  # for early stopping
    calibration: list[str]
    inner_folds: list[list[str]]  # empty unless the calibration persons are scored out-of-fold
    background_h: float  # of the calibration persons
    split_record: dict[str, list[str]]  # the split, as `persons.json` shows it

    @property
    def all_persons(self) -> list[str]:
        return sorted({*self.train, *self.validation, *self.calibration})


def plan_fit(
    detector: Detector, recordings: Sequence[Recording], fold: splits.OuterFold, split: SplitSettings
) -> FitPlan:
    """Return the plan for a fold's pool. With little validation background, calibration is out-of-fold."""
    pool_persons = set(fold.pool)
    pool = [recording for recording in recordings if recording.person in pool_persons]
    if not pool:
        raise UserError(f"fold {fold.name}: too few persons. Everyone is held out")
    layout = detector.choose_layout(pool)
    readable_channels = set(filter(layout.can_read, {recording.channels for recording in pool}))
    pool = [recording for recording in pool if recording.channels in readable_channels]
    has_seizures = {r.person: False for r in pool} | {r.person: True for r in pool if r.seizures}
    train, validation = splits.split_train_validation(fold, has_seizures, split)
    unreadable = sorted(pool_persons - set(has_seizures))
    record = {"train": train, "validation": validation, "test": fold.test, "unreadable": unreadable}

    def sum_background_h(persons: Sequence[str]) -> float:
        selected_persons = set(persons)
        return sum(r.recorded_s - r.seizure_s for r in pool if r.person in selected_persons) / 3600

    calibration = validation
    inner_folds = []
    if detector.calibrates_out_of_fold and sum_background_h(validation) < split.little_background_h:
        calibration = sorted(has_seizures)
        inner_folds = splits.make_inner_folds(has_seizures, split)
    if not detector.needs_validation:
        train = calibration if inner_folds else train
        validation = []
    return FitPlan(layout, train, validation, calibration, inner_folds, sum_background_h(calibration), record)


class FitConfig(NamedTuple):
    """The settings of a fit other than the detector's."""

    seed: int = 0
    precision: str = "auto"
    split: SplitSettings = SplitSettings()
    calibration: CalibrationSettings = CalibrationSettings()


def fit_model(
    model_directory: Path,
    detector: Detector,
    sources: Sequence[CachedRecording],
    evidence: Mapping[str, str],
    config: FitConfig,
    hardware: Hardware,
) -> None:
    """Fit, calibrate and save a model on all of `sources`. `evidence` labels each corpus."""
    from ictaflow.metrics.scored_stay import (
        write_labelled_scores,  # deferred: `plan_fit` must not import pyarrow
    )

    check_model_directory_unused(model_directory)
    recordings = [source.recording for source in sources]
    plan = plan_fit(detector, recordings, splits.make_final_fold(recordings, config.split), config.split)
    required_h = config.split.little_background_h
    config.calibration.check_background_hours(plan.background_h, required_h)

    def select_sources(persons: Sequence[str]) -> list[CachedRecording]:
        selected = [source for source in sources if source.recording.person in persons]
        selected.sort(key=lambda source: source.recording.subject)
        return [source for source in selected if plan.layout.can_read(source.recording.channels)]

    train, validation = select_sources(plan.train), select_sources(plan.validation)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        fitted, scores_path = scratch / "fitted", scratch / "scores.parquet"
        fitted.mkdir()
        training = TrainingSet(
            train, validation, plan.inner_folds, plan.layout, config.seed, hardware, scratch
        )
        detector.fit(training, fitted)
        if is_out_of_fold := bool(plan.inner_folds):
            scored = compute_out_of_fold_scores(detector, training, fitted)
        else:
            scored = score_with_fitted_detector(
                detector, fitted, plan.layout, hardware, select_sources(plan.calibration)
            )
        write_labelled_scores(scores_path, scored, detector.candidates)
        point = choose_operating_point(
            detector, scores_path, recordings, config.calibration, required_h, is_out_of_fold
        )
        used_sources = select_sources(plan.all_persons)
        used_recordings = [source.recording for source in used_sources]
        metadata = build_model_metadata(detector, config, plan.layout, point, used_recordings, evidence)
        with write_atomically(model_directory) as partial:
            save_model(partial, fitted, [fitted], metadata | {"inputs": get_sample_digests(used_sources)})


def score_with_fitted_detector(
    detector: Detector,
    directory: Path,
    layout: Layout,
    hardware: Hardware,
    sources: Sequence[CachedRecording],
) -> Iterator[ScoredRecording]:
    """Yield each recording's continuous scores from every candidate of the fit in `directory`."""
    scorer = Scorer(detector, Fitted(directory, layout, detector.candidates, hardware))
    return score_cached_recordings(scorer.score_stay, sources, detector)


def compute_out_of_fold_scores(
    detector: Detector, training: TrainingSet, fit_directory: Path
) -> Iterator[ScoredRecording]:
    """Yield each training recording's scores from a fit that has not seen its person."""
    if scored := detector.score_out_of_fold(training, fit_directory):
        yield from scored
        return
    for index, persons in enumerate(training.inner_folds, 1):
        log.info("inner fold %d of %d", index, len(training.inner_folds))
        held_out = [source for source in training.train if source.recording.person in persons]
        train = [source for source in training.train if source.recording.person not in persons]
        resume = training.resume and training.resume._replace(
            path=training.resume.path.with_suffix(f".{index}")
        )
        with tempfile.TemporaryDirectory() as fitted, tempfile.TemporaryDirectory() as scratch:
            inner = training._replace(
                train=train, inner_folds=[], scratch_directory=Path(scratch), resume=resume
            )
            detector.fit(inner, Path(fitted))
            yield from score_with_fitted_detector(
                detector, Path(fitted), training.layout, training.hardware, held_out
            )


def choose_operating_point(
    detector: Detector,
    scores_path: Path,
    recordings: Sequence[Recording],
    calibration: CalibrationSettings,
    required_background_h: float,
    out_of_fold: bool,
) -> dict[str, Any]:
    """Return the content of `operating_point.json`, chosen on the table at `scores_path`."""
    from ictaflow.calibration.search import ValidationScores, search_operating_point
    from ictaflow.metrics.scored_stay import read_labelled_scores

    validation = ValidationScores(read_labelled_scores(scores_path, recordings), detector.hop_s)
    # The plan counted recorded hours, but only analysed ones can set a threshold.
    background_h = validation.measure_background_h(detector.candidates[0])
    calibration.check_background_hours(background_h, required_background_h)
    lacks_background = background_h < required_background_h
    settings = calibration.fill_defaults(
        detector.get_calibration_defaults(lacks_background), lacks_background
    )
    point = search_operating_point(validation, detector.candidates, settings, detector.annotated_only)
    if warning := get_calibration_warning(point):
        log.warning(warning)
    return point | {
        "settings": settings.model_dump(),
        "little_background": lacks_background,
        "background_h": background_h,
        "scores": "out-of-fold" if out_of_fold else "validation",
    }


def build_model_metadata(
    detector: Detector,
    config: FitConfig,
    layout: Layout,
    point: dict[str, Any],
    recordings: Sequence[Recording],
    evidence: Mapping[str, str],
) -> dict[str, Any]:
    """Return the manifest's metadata for a model that was fitted and calibrated on `recordings`."""
    trained_on = []
    for corpus in sorted({recording.corpus for recording in recordings}):
        selected = [recording for recording in recordings if recording.corpus == corpus]
        trained_on.append(
            {
                "corpus": corpus,
                "evidence": evidence[corpus],
                "persons": sorted({recording.person for recording in selected}),
                "hours": sum(recording.recorded_s for recording in selected) / 3600,
                "seizures": count_seizures(selected),
            }
        )
    return {
        "detector": detector.name,
        "settings": detector.settings.model_dump(mode="json"),
        "seed": config.seed,
        "precision": config.precision,
        "window_s": detector.window_s,
        "hop_s": detector.hop_s,
        "calibration": point["settings"],
        "split": config.split.model_dump(exclude={"test_persons"}),
        "layout": layout._asdict(),
        "operating_point": {key: value for key, value in point.items() if key != "settings"},
        "trained_on": trained_on,
    }


def save_model(
    model_directory: Path, fitted_directory: Path, fitted: Iterable[Path], metadata: Mapping[str, Any]
) -> None:
    """Write the model from the `fitted` files and directories, under their paths relative to `fitted_directory`."""
    files = [file for path in fitted for file in (sorted(path.rglob("[!.]*")) if path.is_dir() else [path])]
    files_by_name = {file.relative_to(fitted_directory).as_posix(): file for file in files if file.is_file()}
    if MANIFEST_NAME in files_by_name:
        raise UserError(
            f"{metadata['detector']}: `fit` wrote {MANIFEST_NAME}, which is the name of ictaflow's own manifest"
        )
    networks = [read_network_metadata(file) for file in files if file.suffix == ".safetensors"]
    trained = next((network for network in networks if "history" in network), {})
    training = {"best_epoch": trained.get("best_epoch"), "history": trained.get("history", [])}
    write_model(model_directory, files_by_name, pseudonymise_manifest({**metadata, "training": training}))
