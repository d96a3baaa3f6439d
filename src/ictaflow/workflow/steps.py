"""The steps of the rules. Each takes a `Job` and writes `job.output`.

A step imports inside its function, so that a job loads only the libraries that it uses, and reruns only when
those modules change.
"""

import os
import shutil
import time
from pathlib import Path
from typing import Any

from ictaflow.errors import UserError
from ictaflow.files import hash_file, read_json, write_atomically, write_json, write_text, write_tsv
from ictaflow.progress import log, track_progress
from ictaflow.workflow.job import Job


def simulate_person(job: Job) -> None:
    from ictaflow.datasets.simulation import write_recording

    for recording in track_progress(job.get_recordings(), "recordings"):
        write_recording(
            job.output / Path(recording.name).name, recording, **job.get_settings_section("simulation")
        )


def write_simulated_labels(job: Job) -> None:
    write_text(job.output, job.metadata["seizure_table"])


def build_shard(job: Job) -> None:
    from ictaflow.datasets.shards import write_shard

    files, roots = job.metadata["file_signatures"], job.snapshot.corpus_roots
    paths = {file["name"]: Path(roots[file["corpus"]], file["name"]) for file in files}
    write_shard(job.output, paths, {file["name"]: file["segments_s"] for file in files})


def prepare_input(job: Job) -> None:
    from ictaflow.datasets.shards import write_prepared

    detector = job.create_detector()
    settings = detector.settings
    undeclared_keys = set(type(settings).model_fields) - set(job.metadata["detector"]["settings"])

    class DeclaredSettings:
        """Refuses the undeclared settings, which hold their defaults and not the config's values."""

        def __getattr__(self, key: str) -> Any:
            if key in undeclared_keys:
                raise UserError(f"prepare reads the setting {key!r}; add it to the detector's input_settings")
            return getattr(settings, key)

    detector.settings = DeclaredSettings()
    write_prepared(job.output, job.get_input("shard"), detector.window_s, detector.hop_s, detector.prepare)


def audit_shards(job: Job) -> None:
    from ictaflow.datasets.shards import Shard, check_no_shared_signals

    check_no_shared_signals(job.inputs["shards"], job.snapshot.corpus_roots)
    shard_notes = [
        f"{path.parent.name}/{name}: {note}"
        for path in job.inputs["shards"]
        for name, entry in Shard(path).recordings.items()
        for note in entry["notes"]
    ]
    notes = list(dict.fromkeys(job.metadata["audit"]["notes"] + shard_notes))
    write_json(job.output, {**job.metadata["audit"], "notes": notes})
    if notes:
        log.info("%d notes on the files, such as flat or unused channels; the report lists them", len(notes))


def write_persons(job: Job) -> None:
    write_json(job.output, job.metadata["split"])


def write_layout(job: Job) -> None:
    from ictaflow.datasets.shards import check_no_shared_signals

    check_no_shared_signals(job.inputs["shards"], job.snapshot.corpus_roots)
    write_json(job.output, job.metadata["layout"])


def run_fit_stage(job: Job) -> None:
    detector = job.create_detector()
    (stage,) = (stage for stage in detector.fit_stages if stage.name == job.metadata["stage"])
    detector.run_stage(stage, job.open_training_set(), job.directory, job.output)


def score_out_of_fold(job: Job) -> None:
    from ictaflow.fitting import compute_out_of_fold_scores
    from ictaflow.metrics.scored_stay import write_labelled_scores

    detector, training = job.create_detector(), job.open_training_set()
    scores = compute_out_of_fold_scores(detector, training, job.directory)
    write_labelled_scores(job.output, scores, detector.candidates)


def score_validation(job: Job) -> None:
    from ictaflow.fitting import score_with_fitted_detector
    from ictaflow.metrics.scored_stay import write_labelled_scores

    detector, sources = job.create_detector(), job.open_readable_recordings("calibration")
    fitted_directory = job.directory / detector.model_subdirectory
    scores = score_with_fitted_detector(
        detector, fitted_directory, job.read_layout(), job.get_hardware(), sources
    )
    write_labelled_scores(job.output, scores, detector.candidates)


def calibrate_model(job: Job) -> None:
    from ictaflow.calibration.settings import CalibrationSettings
    from ictaflow.fitting import choose_operating_point

    operating_point = choose_operating_point(
        job.create_detector(),
        job.get_input("scores"),
        job.get_recordings(),
        CalibrationSettings(**job.settings["calibration"]),
        job.settings["split.little_background_h"],
        bool(job.metadata["inner_folds"]),
    )
    write_json(job.output, operating_point)


def assemble_model(job: Job) -> None:
    from ictaflow.datasets.settings import SplitSettings
    from ictaflow.datasets.shards import get_sample_digests
    from ictaflow.fitting import FitConfig, build_model_metadata, save_model

    detector, layout = job.create_detector(), job.read_layout()
    split = SplitSettings(**job.get_settings_section("split"))
    config = FitConfig(job.settings["seed"], job.settings["precision"], split)
    recordings = [recording for recording in job.get_recordings() if layout.can_read(recording.channels)]
    point = read_json(job.get_input("operating_point"))
    metadata = build_model_metadata(detector, config, layout, point, recordings, job.metadata["evidence"])
    metadata["inputs"] = get_sample_digests(job.iter_cached_recordings())
    fitted_directory = job.get_input("layout").parent / detector.model_subdirectory
    save_model(job.output, fitted_directory, job.inputs["fitted"], metadata)
    if job.metadata["deployable"]:
        _archive_model(job.destination, job.output)


def _archive_model(current: Path, replacement: Path) -> None:
    """Copy the deployable model to `earlier-models` if `replacement` differs, since it may be in use."""
    from ictaflow.inference.manifest import MANIFEST_NAME

    manifest = current / MANIFEST_NAME
    if manifest.exists() and manifest.read_bytes() != (replacement / MANIFEST_NAME).read_bytes():
        timestamp = time.strftime("%Y-%m-%d-%H%M%S", time.localtime(manifest.stat().st_mtime))
        archive = current.with_name("earlier-models") / timestamp
        if not archive.exists():
            with write_atomically(archive) as temporary:
                shutil.copytree(current, temporary)
        log.warning("the earlier model is kept in %s", archive.absolute())


def score_test(job: Job) -> None:
    """Score held-out persons through the same `Model` as `detect`."""
    from ictaflow.detectors.scoring import score_cached_recordings
    from ictaflow.inference.model import Model
    from ictaflow.metrics.scored_stay import write_labelled_scores

    model = Model(job.get_input("model"), job.get_hardware(), job.settings["detector"]["name"])
    sources = list(job.iter_cached_recordings())
    if unreadable_count := sum(not model.layout.can_read(source.recording.channels) for source in sources):
        log.info("%d recordings have too few channels and count as unanalysed", unreadable_count)
    scores = score_cached_recordings(model.score_stay, sources, model.detector)
    write_labelled_scores(job.output, scores, ["raw_score", "score", *model.detector.extra_columns])


def compute_metrics(job: Job) -> None:
    from ictaflow.datasets.shards import get_sample_digests
    from ictaflow.inference.manifest import read_manifest
    from ictaflow.metrics.fold_metrics import build_fold_metrics

    manifest = read_manifest(job.get_input("model"))
    metadata = {**job.metadata, "inputs": get_sample_digests(job.iter_cached_recordings())}
    metrics = build_fold_metrics(manifest, job.get_recordings(), job.get_input("scores"), metadata)
    write_json(job.output, metrics)


def write_metrics_table(job: Job) -> None:
    write_tsv(job.output, _read_experiment_results(job).build_metrics_table())


def write_result_tables(job: Job) -> None:
    from ictaflow.metrics.result_tables import write_tables

    write_tables(job.output, _read_experiment_results(job))


def _read_experiment_results(job: Job) -> Any:
    from ictaflow.metrics.summary import ExperimentResults

    (experiment,) = job.metadata["experiments"]
    return ExperimentResults(experiment["name"], list(map(read_json, job.inputs["metrics"])))


def write_report_parts(job: Job) -> None:
    from ictaflow.report.contents import write_contents
    from ictaflow.report.experiment import read_experiment

    experiments = [read_experiment(job.snapshot.results, entry) for entry in job.metadata["experiments"]]
    roots = {corpus: Path(root) for corpus, root in job.snapshot.corpus_roots.items()}
    write_contents(job.output, read_json(job.get_input("audit")), experiments, roots)


def write_report_page(job: Job) -> None:
    from ictaflow.report.page import render_report

    write_text(job.output, render_report(job.get_input("parts")))


def track_experiments(job: Job) -> None:
    """Log every fit to a local MLflow store. Its URI is explicit, so no environment variable can redirect it."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    try:
        from mlflow import MlflowClient
    except ImportError:
        raise UserError("mlflow is on in the config, but not installed: pip install '.[mlflow]'") from None
    store_uri = f"sqlite:///{job.directory / 'mlflow.db'}"
    artifact_uri = (job.directory / "artifacts").absolute().as_uri()
    client = MlflowClient(store_uri, store_uri)
    run_ids = {}
    for entry in job.metadata["experiments"]:
        existing = client.get_experiment_by_name(entry["name"])
        experiment_id = (
            existing.experiment_id if existing else client.create_experiment(entry["name"], artifact_uri)
        )
        for model in entry["models"]:
            metrics_name = model.removesuffix("model") + "metrics.json"
            metrics_path = job.snapshot.results / metrics_name if metrics_name in entry["metrics"] else None
            run_ids[model] = _log_mlflow_run(
                client, experiment_id, model, job.snapshot.results / model, metrics_path
            )
    write_json(job.output, run_ids)


def _log_mlflow_run(
    client: Any, experiment_id: str, name: str, model: Path, metrics_path: Path | None
) -> str:
    """Return the id of the fit's MLflow run, which is created unless one with the same results exists."""
    from mlflow.entities import Metric, Param

    from ictaflow.inference.manifest import MANIFEST_NAME, read_manifest
    from ictaflow.metrics.summary import SUMMARY_METRICS

    digest = hash_file(metrics_path or model / MANIFEST_NAME)
    if runs := client.search_runs([experiment_id], f"tags.digest = '{digest}' and run_name = '{name}'"):
        return runs[0].info.run_id
    manifest = read_manifest(model)
    history = manifest["training"]["history"]
    points = [(key, value, int(row["epoch"])) for row in history for key, value in row.items()]
    points += [
        (f"selected_{key}", value, 0) for key, value in manifest["operating_point"]["unsmoothed"].items()
    ]
    if metrics_path:
        test_metrics = read_json(metrics_path)
        points += [(f"test_{key}", test_metrics[key], 0) for key in SUMMARY_METRICS]
    settings = _flatten_dict({key: manifest[key] for key in ("detector", "seed", "settings")})
    run_id = client.create_run(experiment_id, run_name=name).info.run_id
    metrics = [Metric(key, value, 0, epoch) for key, value, epoch in points if value is not None]
    client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in settings.items()])
    client.set_terminated(run_id)
    client.set_tag(run_id, "digest", digest)
    return run_id


def _flatten_dict(values: dict, prefix: str = "") -> dict:
    flattened: dict = {}
    for key, value in values.items():
        flattened |= (
            _flatten_dict(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flattened
