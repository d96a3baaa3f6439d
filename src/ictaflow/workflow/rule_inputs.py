"""The input functions of the rules: the paths that a job reads, and the job file that decides when it reruns."""

import re
import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from ictaflow.code_hash import CodeHasher
from ictaflow.config import SIMULATED
from ictaflow.datasets import simulation
from ictaflow.datasets.cohort import audit_cohort, strip_corpus_paths
from ictaflow.datasets.recording import Recording
from ictaflow.detectors.base import FitStage
from ictaflow.detectors.registry import get_import_path
from ictaflow.files import hash_json
from ictaflow.workflow.cohort import SIMULATED_DIRECTORY
from ictaflow.workflow.fold_plan import FitEntry, PlanEntry
from ictaflow.workflow.session import Session
from ictaflow.workflow.snakemake_compat import JobFileInput
from ictaflow.workflow.state import write_job_file

InputFunction = Callable[[Any], Any]  # from a job's wildcards to one path or several
_FIT_FILES = ("persons.json", "layout.json", "validation_scores.parquet", "operating_point.json")
_TEST_FILES = ("scores.parquet", "metrics.json")
_PROBE_BYTES = 8192


class RuleInputs:
    """Input functions for data and results. A method that takes no `wildcards` returns such a function."""

    def __init__(self, session: Session) -> None:
        self._plan = session.plan
        self._snapshot = session.snapshot
        self._results = session.results

    def get_recording_paths(self, wildcards: Any) -> list[Path]:
        """Return a subject's files, except those whose paths Snakemake rejects, such as one with a brace."""
        (subject,) = self._plan.get_entry(wildcards).get_subjects(["person"])
        corpus = self._snapshot.corpora[wildcards.corpus]
        paths = {
            path
            for recording in self._plan.recordings[subject]
            for path in _list_signal_files(recording, corpus)
        }
        return [path for path in sorted(paths) if "{" not in str(path) and str(path).isprintable()]

    def get_simulated_directory(self, wildcards: Any) -> list[Path]:
        is_simulated = self._snapshot.corpora[wildcards.corpus]["simulated"]
        return [self._results / SIMULATED_DIRECTORY / wildcards.person] if is_simulated else []

    def make_shards_input(self, *roles: str) -> InputFunction:
        return lambda wildcards: [
            self._results / f"data/shards/{subject}.parquet"
            for subject in self._plan.get_entry(wildcards).get_subjects(roles)
        ]

    def make_prepared_input(self, *roles: str) -> InputFunction:
        def get_paths(wildcards: Any) -> list[Path]:
            entry = self._plan.get_entry(wildcards)
            assert entry.experiment
            directory = self._results / "data/prepared" / entry.experiment.prepared_directory_name
            return [directory / f"{subject}.parquet" for subject in entry.get_subjects(roles)]

        return get_paths

    def make_stage_inputs(self, stage: FitStage) -> InputFunction:
        """Return the function for a stage's named inputs.

        `equivalent` is the output of the first fit with the same settings and subjects, which the job copies.
        """

        def hash_inputs(fit: FitEntry) -> str:
            layout, inner_folds = fit.metadata["layout"], fit.metadata["inner_folds"]
            return hash_json([_get_stage_settings(fit, stage), fit.subjects_by_role, layout, inner_folds])

        first_fits = {
            hash_inputs(fit): fit for fit in reversed(self._plan.fits.values()) if stage in fit.stages
        }

        def get_paths(wildcards: Any) -> dict[str, list[Path]]:
            fit = self._plan.fits[wildcards.fit]
            first_fit, roles = first_fits[hash_inputs(fit)], fit.get_roles(stage)
            upstream = [self._plan.stages[name].output for name in stage.upstream]
            return {
                "upstream": [self._results / fit.path / output for output in upstream],
                "shards": self.make_shards_input(*roles)(wildcards),
                "prepared": self.make_prepared_input(*roles)(wildcards) if stage.reads_prepared else [],
                "equivalent": [] if first_fit is fit else [self._results / first_fit.path / stage.output],
            }

        return get_paths

    def make_fit_file_input(self, name: str) -> InputFunction:
        return lambda wildcards: self._results / self._plan.get_entry(wildcards).path / name

    def get_fitted_files(self, wildcards: Any) -> list[Path]:
        """Return the outputs of the stages that the saved model consists of."""
        fit = self._plan.fits[self._plan.get_entry(wildcards).path]
        return [self._results / fit.path / stage.output for stage in fit.stages if stage.is_in_model]

    def get_tested_model(self, wildcards: Any) -> Path:
        return self._results / self._plan.get_entry(wildcards).model_path

    def get_persons_file(self, wildcards: Any) -> list[Path]:
        """Return a fold's `persons.json`; a test corpus has none."""
        return [self._results / wildcards.test / "persons.json"] if wildcards.test in self._plan.fits else []

    def get_metrics_paths(self, wildcards: Any) -> list[Path]:
        """Return the `metrics.json` files of the wildcards' experiment, or of all experiments."""
        experiments = self._plan.get_entry(wildcards).metadata["experiments"]
        return [self._results / path for experiment in experiments for path in experiment["metrics"]]

    def get_model_paths(self, wildcards: Any) -> list[Path]:
        return [self._results / fit.model_path for fit in self._plan.fits.values()]

    def get_targets(self, wildcards: Any) -> list[Path]:
        """Return every file of every fit and test, so that a deleted one is made again."""
        names = [f"{path}/{name}" for path in self._plan.fits for name in _FIT_FILES]
        names += [f"{path}/{name}" for path in self._plan.tests for name in _TEST_FILES]
        for name, experiment in self._plan.experiments.items():
            names += [f"{name}/metrics.tsv", f"{name}/tables"] if experiment.output_listing["metrics"] else []
        if any(corpus["simulated"] for corpus in self._snapshot.corpora.values()):
            names.append(f"{SIMULATED_DIRECTORY}/seizures.csv")
        paths = [self._results / name for name in names]
        return paths + self.get_model_paths(wildcards) + self.make_shards_input("all")(wildcards)

    def get_fit_pattern(self, predicate: Callable[[FitEntry], bool]) -> str:
        """Return the wildcard constraint that matches the fits for which `predicate` is true."""
        return "|".join(re.escape(path) for path, fit in self._plan.fits.items() if predicate(fit)) or "(?!)"


class _JobSpec(NamedTuple):
    step: str
    settings: dict[str, Any]
    metadata: dict[str, Any]
    roles: Sequence[str]  # whose labels the step reads
    detector_method: str = ""  # if set, the detector's other methods are not hashed


class JobFiles:
    """Input functions that write a job's job file and return its path."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._snapshot = session.snapshot
        self._plan = session.plan
        self._code_hasher = CodeHasher()
        self._get_code_hash = cache(self._hash_code)
        self._get_label_hash = cache(lambda subject: hash_json(self._snapshot.recordings[subject]))

    def get_job_file(
        self,
        step: str,
        settings: Sequence[str] = (),
        metadata: Sequence[str] = (),
        labels: Sequence[str] = (),
    ) -> InputFunction:
        """Return the input function for the job file of the function `step` in `workflow.steps`.

        The step sees only what is named here: `settings`, which are dotted keys of the experiment's config
        (`detector` is the detector's name and its section); `metadata` from the fold plan; and the `labels`
        of the subjects in some roles.
        """

        def describe_job(entry: PlanEntry) -> _JobSpec:
            setting_values = {key: self._get_setting(entry, key) for key in settings}
            metadata_values = {key: self._get_metadata(entry, key) for key in metadata}
            return _JobSpec(step, setting_values, metadata_values, labels)

        return JobFileInput(partial(self._get_path, describe_job))

    def get_stage_job_file(self, stage: FitStage) -> InputFunction:
        def describe_job(fit: FitEntry) -> _JobSpec:
            metadata = {"stage": stage.name, "inner_folds": fit.metadata["inner_folds"]}
            arguments = _get_stage_settings(fit, stage), metadata, fit.get_roles(stage)
            if stage in fit.experiment.detector.fit_stages:
                return _JobSpec("run_fit_stage", *arguments, stage.method_name)
            return _JobSpec("score_out_of_fold", *arguments)

        return JobFileInput(partial(self._get_path, describe_job))

    def _get_path(self, describe_job: Callable[[Any], _JobSpec], wildcards: Any, output_name: str) -> str:
        if output_name not in self._snapshot.job_files:
            entry = self._plan.get_entry(wildcards)
            spec = describe_job(entry)
            roots = [f"ictaflow.workflow.steps:{spec.step}"]
            if detector := (spec.settings | spec.metadata).get("detector"):
                import_path = get_import_path(detector["name"])
                roots.append(f"{import_path}.{spec.detector_method}" if spec.detector_method else import_path)
            content = spec._asdict() | {
                "output": output_name,
                "labels": {role: self._get_label_hashes(entry, role) for role in spec.roles},
                "code": {"roots": roots, "digest": self._get_code_hash(*roots)},
            }
            self._snapshot.job_files[output_name] = str(write_job_file(self._session.results, content))
        return self._snapshot.job_files[output_name]

    def _get_label_hashes(self, entry: PlanEntry, role: str) -> dict[str, str]:
        return {subject: self._get_label_hash(subject) for subject in entry.subjects_by_role[role]}

    def _get_setting(self, entry: PlanEntry, key: str) -> Any:
        if key == "detector" and entry.experiment:
            detector = entry.experiment.detector
            return {"name": detector.name, "settings": detector.settings.model_dump(mode="json")}
        config = entry.experiment.settings if entry.experiment else self._session.config
        value = reduce(getattr, key.split("."), config)
        return value.model_dump(mode="json") if isinstance(value, BaseModel) else value

    def _get_metadata(self, entry: PlanEntry, key: str) -> Any:
        """Return a value of `entry.metadata`, or one that is expensive and therefore computed on demand."""
        cohort = self._session.cohort
        assert cohort
        match key:
            case "audit":
                audit = audit_cohort(cohort)
                roots = {corpus.name: corpus.root for corpus in cohort.corpora}
                return audit | {"notes": strip_corpus_paths(audit["notes"], roots)}
            case "file_signatures":
                (subject,) = entry.get_subjects(["person"])
                return [self._describe_files(recording) for recording in self._plan.recordings[subject]]
            case "seizure_table":
                simulated = next(corpus for corpus in cohort.corpora if corpus.layout == SIMULATED)
                return simulation.format_seizure_table(simulated.recordings)
        return entry.metadata[key]

    def _describe_files(self, recording: Recording) -> dict[str, Any]:
        paths = _list_signal_files(recording, self._snapshot.corpora[recording.corpus])
        return {
            "corpus": recording.corpus,
            "name": recording.name,
            "segments_s": recording.segments_s,
            "signatures": list(map(_read_file_signature, paths)),
        }

    def _hash_code(self, *roots: str) -> str:
        code = self._code_hasher.hash_roots(roots)
        self._snapshot.source_files = sorted({*self._snapshot.source_files, *code.files})
        return code.digest


def _get_stage_settings(fit: FitEntry, stage: FitStage) -> dict[str, Any]:
    detector, settings = fit.experiment.detector, fit.experiment.settings
    spec = {"name": detector.name, "settings": stage.select_settings(detector.settings)}
    return {"detector": spec, "seed": settings.seed, "precision": settings.precision}


def _list_signal_files(recording: Recording, corpus: dict[str, Any]) -> list[Path]:
    """Return the files that hold the recording's signal; none if the run itself simulates them."""
    names = [] if corpus["simulated"] else [recording.name, *recording.sidecars]
    return [Path(corpus["root"], name) for name in names]


def _read_file_signature(path: Path) -> list[int]:
    """Return the size, the modification time, and a CRC of two probes, which detects edits that preserve the time."""
    status = path.stat()
    with path.open("rb") as file:
        first_probe = file.read(_PROBE_BYTES)
        file.seek(status.st_size // 2)
        return [status.st_size, status.st_mtime_ns, zlib.crc32(first_probe + file.read(_PROBE_BYTES))]
