"""The Python API. Functions import their dependencies when called, so that `import ictaflow` is fast."""

from __future__ import annotations  # lets `help` show types that are imported only under TYPE_CHECKING

import importlib.util
import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ictaflow.errors import UserError

if TYPE_CHECKING:
    from ictaflow.config import Config
    from ictaflow.datasets.corpus import Corpus
    from ictaflow.datasets.vocabulary import LabelSettings
    from ictaflow.detection.stay_writer import Outcome
    from ictaflow.inference.loading import CustomDetector
    from ictaflow.inference.model import Model
    from ictaflow.reviewing.server import ReviewServer

StrPath = str | os.PathLike[str]
StrPaths = StrPath | Sequence[StrPath]
ConfigSource = StrPath | Mapping[str, Any] | None  # a YAML file, or its content

_DETECT_OUTPUT = "the directory that ictaflow.detect wrote"
_LABELLED_DATA = "a directory of labelled recordings"
_NEW_DIRECTORY = "a new directory"


def load_model(
    folder: StrPath, *, device: str = "auto", precision: str = "auto", detector: CustomDetector = None
) -> Model:
    """Return `builtin` or a saved model. Its `detect` and `stream` methods write no files."""
    from ictaflow.inference.model import Model
    from ictaflow.training.settings import Hardware

    return Model(_to_model_path(folder), Hardware(device, precision), detector)


def detect(
    model: StrPath | Model,
    paths: StrPaths,
    *,
    out: StrPath,
    threshold: float | None = None,
    cores: int = 1,
    edf_annotations: bool = False,
    device: str = "auto",
    precision: str = "auto",
    detector: CustomDetector = None,
) -> list[Outcome]:
    """Write events, scores and a summary to `out`, and return each file's outcome.

    If any file fails, raise UserError after the other files are processed.
    """
    from ictaflow.detection.batch import detect_files
    from ictaflow.inference.model import Model, ModelSpec
    from ictaflow.training.settings import Hardware

    if isinstance(model, Model):
        spec = model.with_threshold(threshold).spec
    else:
        spec = ModelSpec(_to_model_path(model), Hardware(device, precision), detector, threshold)
    output_directory = _to_path(out, "out")
    if isinstance(cores, bool) or not isinstance(cores, int) or cores < 1:
        raise UserError(f"cores is {cores!r}; it must be a whole number from 1")
    input_paths = _to_paths(paths, "paths", "a file or a directory (a Raw or an array goes to model.detect)")
    outcomes = list(detect_files(spec, input_paths, output_directory, cores, edf_annotations))
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise UserError("\n".join(errors))
    return outcomes


def review(path: StrPath, detections: StrPath, *, out: StrPath, config: ConfigSource = None) -> Path:
    """Write the portable review page for the recordings at `path`, and return the page's path."""
    from ictaflow.reviewing.portable import write_portable

    return write_portable(*_to_review_paths(path, detections, out), _load_label_settings(config))


def serve_review(
    path: StrPath, detections: StrPath, *, out: StrPath, port: int | None = None, config: ConfigSource = None
) -> ReviewServer:
    """Serve the review in the background, and return the server: open its `url`, and `close` it afterwards."""
    from ictaflow.reviewing.server import ReviewServer

    return ReviewServer(*_to_review_paths(path, detections, out), _load_label_settings(config), port)


def evaluate(
    model: StrPath | Model,
    data: StrPaths,
    *,
    out: StrPath,
    strangers: bool = False,
    config: ConfigSource = None,
    device: str = "auto",
    precision: str = "auto",
    detector: CustomDetector = None,
) -> dict[str, Any]:
    """Write a model's metrics and report on labelled corpora to `out`, and return the pooled metrics.

    With `strangers`, equal ids in different corpora, including the training corpora, are different persons.
    """
    from ictaflow.evaluation.evaluate import evaluate_model

    directories = _to_paths(data, "data", _LABELLED_DATA)
    output_directory = _to_path(out, "out")
    model = _to_model(model, device, precision, detector)
    settings = _load_config(config)
    persons = settings.persons.model_copy(update={"same_id": "strangers"} if strangers else {})
    if len(directories) > 1:  # equal ids among the test corpora must also be disambiguated
        settings = settings.model_copy(update={"persons": persons})
    return evaluate_model(model, _read_corpora(directories, settings), output_directory, persons)


def calibrate(
    model: StrPath | Model,
    data: StrPaths,
    *,
    out: StrPath,
    false_per_day: float | None = None,
    config: ConfigSource = None,
    device: str = "auto",
    precision: str = "auto",
    detector: CustomDetector = None,
) -> Path:
    """Save a copy of a model whose threshold meets `false_per_day` on `data`, and return its directory `out`.

    The budget defaults to the config's `calibration.false_events_per_day`, and then to the model's.
    """
    from ictaflow.evaluation.recalibrate import calibrate_model

    directories = _to_paths(data, "data", _LABELLED_DATA)
    output_directory = _to_path(out, "out", _NEW_DIRECTORY)
    settings = _load_config(config)
    model = _to_model(model, device, precision, detector)
    budget: Any = settings.calibration.false_events_per_day if false_per_day is None else false_per_day
    if budget is None:
        budget = model.manifest["calibration"]["false_events_per_day"]
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 <= float(budget) < math.inf:
        raise UserError(f"the budget of false events a day is {budget!r}; it must be a number from 0")
    corpora = _read_corpora(directories, settings)
    calibrate_model(model, corpora, output_directory, float(budget), settings.persons)
    return output_directory


def adapt(
    model: StrPath | Model,
    data: StrPath,
    *,
    out: StrPath,
    config: ConfigSource = None,
    detector: CustomDetector = None,
) -> Path:
    """Save a copy of a model fine-tuned to the one patient in `data`, and return its directory `out`."""
    from ictaflow.evaluation.adapt import adapt_model, check_adaptable

    directories = _to_paths(data, "data", _LABELLED_DATA)
    output_directory = _to_path(out, "out", _NEW_DIRECTORY)
    model = _to_model(model, "cpu", "auto", detector)
    check_adaptable(model)
    if len(directories) > 1:
        raise UserError("adapt takes one directory, with one patient's recordings and labels")
    (corpus,) = _read_corpora(directories, _load_config(config))
    adapt_model(model, corpus, output_directory)
    return output_directory


def export_onnx(model: StrPath, *, out: StrPath) -> Path:
    """Write a `cnn-*` model's `network.onnx` and `preprocessing.json`, and return their new directory `out`."""
    from ictaflow.files import write_atomically
    from ictaflow.inference.manifest import check_model_directory_unused, get_model_directory, read_manifest

    output_directory = _to_path(out, "out", _NEW_DIRECTORY)
    model_directory = get_model_directory(_to_model_path(model))
    manifest = read_manifest(model_directory)
    if not manifest["detector"].startswith("cnn-"):
        raise UserError(f"{model}: a model of {manifest['detector']}; only the cnn-* networks export to ONNX")
    if not importlib.util.find_spec("onnx"):
        raise UserError("exporting needs the package onnx: pip install '.[onnx]'")
    check_model_directory_unused(output_directory)

    from ictaflow.detectors.cnn_rnn.network import CnnRnnScorer, write_onnx
    from ictaflow.inference.loading import open_scorer
    from ictaflow.training.settings import Hardware

    scorer = open_scorer(model_directory, manifest, Hardware("cpu", "float32"))
    assert isinstance(scorer.score_piece, CnnRnnScorer)
    with write_atomically(output_directory) as temporary:
        write_onnx(temporary, scorer.score_piece, scorer.detector.settings, manifest)
    return output_directory


def check(data: StrPaths, *, test: StrPaths = (), config: ConfigSource = None) -> dict[str, Any]:
    """Return the audit of headers and annotations: counts, and the lists `texts`, `problems` and `notes`."""
    from ictaflow.datasets.cohort import audit_cohort, list_label_texts
    from ictaflow.workflow.cohort import load_configured_cohort

    if not (directories := _to_string_list(data)) and config is None:
        raise UserError(f"data is empty; give {_LABELLED_DATA}")
    cohort = load_configured_cohort(_load_config(config, data=directories, test=_to_string_list(test)))
    return {**audit_cohort(cohort), "texts": list_label_texts(cohort)}


def download(
    corpus: str, folder: StrPath, *, cases: str | Sequence[str] = (), mirror: str | None = None
) -> Path:
    """Download `chbmit` or `siena`, or only its `cases`, from PhysioNet or `mirror`, and return `folder`."""
    from ictaflow.datasets.download import download_corpus

    output_directory = _to_path(folder, "folder")
    download_corpus(corpus, output_directory, _to_string_list(cases), mirror)
    return output_directory


def score(reference: StrPath, hypothesis: StrPath, *, config: ConfigSource = None) -> dict[str, Any]:
    """Return SzCORE's `event_results` and `sample_results` for the events files in `hypothesis`."""
    from ictaflow.metrics.szcore import score_files

    reference_path = _to_path(reference, "reference", "a corpus or SzCORE's events files")
    hypothesis_path = _to_path(hypothesis, "hypothesis", _DETECT_OUTPUT)
    return score_files(reference_path, hypothesis_path, _load_label_settings(config))


def run(
    data: StrPaths = (),
    *,
    out: StrPath,
    detectors: str | Sequence[str] = (),
    test: StrPaths = (),
    final_only: bool = False,
    config: ConfigSource = None,
    cores: int | None = None,
    snakemake_args: Sequence[str] = (),
) -> Path:
    """Run the workflow, and return its directory `out`. `config` is a YAML file, or its content as a dict."""
    from ictaflow.workflow.launcher import run_workflow

    settings = _load_config(
        config,
        data=_to_string_list(data),
        test=_to_string_list(test),
        detectors=_to_string_list(detectors),
        **({"cross_validate": False, "final_model": True} if final_only else {}),
    )
    output_directory = _to_path(out, "out")
    run_workflow(settings, output_directory, cores, snakemake_args)
    return output_directory


def fit(data: StrPaths, *, out: StrPath, detector: str | None = None, config: ConfigSource = None) -> Path:
    """Fit, calibrate and save one model in this process, without Snakemake, and return its directory `out`."""
    from ictaflow.config import SIMULATED
    from ictaflow.workflow.in_process import fit_in_process

    settings = _load_config(config, data=_to_string_list(data), detectors=detector and [detector])
    if SIMULATED in settings.data:
        raise UserError(f"fit needs {_LABELLED_DATA}; only run generates the simulated cohort")
    output_directory = _to_path(out, "out", _NEW_DIRECTORY)
    fit_in_process(settings, output_directory)
    return output_directory


def _to_path(value: Any, parameter: str, expected: str = "a directory") -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"{parameter} must be {expected}, not {type(value).__name__}")
    return Path(os.path.expanduser(value))  # noqa: PTH111, since pathlib fails on a file such as `~backup.edf`


def _to_paths(values: Any, parameter: str, expected: str) -> list[Path]:
    values = list(values) if hasattr(values, "__iter__") and not isinstance(values, str) else [values]
    if not values:
        raise UserError(f"{parameter} is empty; give {expected}")
    return [_to_path(value, parameter, expected) for value in values]


def _to_string_list(values: StrPaths) -> list[str]:
    return [str(values)] if isinstance(values, str | os.PathLike) else [str(value) for value in values]


def _to_review_paths(path: StrPath, detections: StrPath, out: StrPath) -> tuple[Path, Path, Path]:
    from ictaflow.output_ledger import check_output_directory

    output_directory = _to_path(out, "out")
    check_output_directory(output_directory)
    recordings_path = _to_path(path, "path", "a recording's file or a directory")
    return recordings_path, _to_path(detections, "detections", _DETECT_OUTPUT), output_directory


def _to_model_path(value: Any) -> StrPath:
    """Return a saved model's directory, or the string `builtin`."""
    from ictaflow.inference.manifest import BUILTIN

    directory = _to_path(value, "the model", "'builtin' or a saved model's directory")
    return BUILTIN if value == BUILTIN else directory


def _to_model(model: StrPath | Model, device: str, precision: str, detector: CustomDetector) -> Model:
    from ictaflow.inference.model import Model

    if isinstance(model, Model):
        return model
    return load_model(model, device=device, precision=precision, detector=detector)


def _load_config(config: ConfigSource, **overrides: Any) -> Config:
    """Return the validated config, with those `overrides` applied that are neither None nor an empty list."""
    from ictaflow.workflow.launcher import resolve_config

    overrides = {key: value for key, value in overrides.items() if value not in ([], None)}
    if config is None or isinstance(config, Mapping):
        return resolve_config(config, overrides)
    path = _to_path(config, "config", "a YAML file or a dict")
    if not path.exists():
        raise UserError(f"{path}: no such config file")
    return resolve_config(path, overrides)


def _load_label_settings(config: ConfigSource) -> LabelSettings:
    """Return the config's `labels` section. Without a config, the workflow package is not imported."""
    from ictaflow.datasets.vocabulary import DEFAULT_LABEL_SETTINGS

    return _load_config(config).labels if config else DEFAULT_LABEL_SETTINGS


def _read_corpora(directories: list[Path], config: Config) -> list[Corpus]:
    """Return the labelled corpora in `directories`, or raise UserError listing all their problems."""
    from ictaflow.datasets.cohort import read_cohort

    if file := next(filter(Path.is_file, directories), None):
        raise UserError(f"{file}: a file; give the directory that holds the recordings and their labels")
    cohort = read_cohort([], directories, config.persons, config.selection, config.labels)
    problems = cohort.problems
    if any(corpus.root.is_dir() and not corpus.layout for corpus in cohort.corpora):
        problems.append(
            "Unlabelled recordings are never taken for seizure-free. If they are, list each in a seizures.csv "
            "(file,person,onset_s,offset_s) with empty times. If not, label them with `ictaflow review`."
        )
    if problems:
        raise UserError("\n".join(problems))
    return cohort.corpora
