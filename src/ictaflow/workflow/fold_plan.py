"""The fold plan: for each path that a rule's wildcards can name, whose data it uses and in which role.

A **subject** is one person in one corpus, written `corpus/person`. Each has one shard.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ictaflow.config import Config, ExperimentSpec, expand_experiments, make_detector
from ictaflow.datasets import splits
from ictaflow.detectors.base import Detector, FitStage
from ictaflow.detectors.registry import get_import_path
from ictaflow.errors import UserError
from ictaflow.files import hash_json
from ictaflow.fitting import plan_fit
from ictaflow.workflow.state import RunSnapshot


@dataclass(eq=False)
class PlanEntry:
    """What a job's wildcards refer to: a fit, a test, a subject, an experiment or the whole run."""

    subjects_by_role: dict[str, list[str]]
    metadata: dict[str, Any]  # values that a rule may put into its job file
    experiment: ExperimentPlan | None = None
    path: str = ""  # of a fit or test, relative to the results directory
    model_path: str = ""  # of the model that a fit saves or a test scores

    def get_subjects(self, roles: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(subject for role in roles for subject in self.subjects_by_role[role]))


class FitEntry(PlanEntry):
    experiment: ExperimentPlan

    @property
    def stages(self) -> tuple[FitStage, ...]:
        detector = self.experiment.detector
        return (*detector.fit_stages, *([detector.out_of_fold_stage] if self.metadata["inner_folds"] else []))

    def get_roles(self, stage: FitStage) -> tuple[str, ...]:
        return stage.get_roles(bool(self.metadata["inner_folds"]))


class ExperimentPlan(NamedTuple):
    name: str
    settings: ExperimentSpec
    detector: Detector
    prepared_directory_name: (
        str  # its directory in `data/prepared`, which experiments with equal input settings share
    )
    output_listing: dict[str, Any]  # `name`, `repeats`, and the paths of its `metrics` files and its `models`


class FoldPlan:
    def __init__(self, snapshot: RunSnapshot, config: Config) -> None:
        self._corpora = snapshot.corpora
        self.recordings = {subject: snapshot.get_recordings(subject) for subject in snapshot.recordings}
        self.hours_by_subject = {
            subject: sum(recording.recorded_s for recording in recordings) / 3600
            for subject, recordings in self.recordings.items()
        }
        self._training_recordings = [
            recording
            for recordings in self.recordings.values()
            for recording in recordings
            if not self._corpora[recording.corpus]["test_only"]
        ]
        self._preparations: dict[str, dict[str, Any]] = {}
        self.experiments: dict[str, ExperimentPlan] = {}
        self.fits: dict[str, FitEntry] = {}  # by path, as are the tests
        self.tests: dict[str, PlanEntry] = {}
        for name, repeats, settings in expand_experiments(config):
            detector = make_detector(settings)
            listing = {"name": name, "repeats": repeats, "metrics": [], "models": []}
            experiment = ExperimentPlan(name, settings, detector, self._add_preparation(detector), listing)
            self.experiments[name] = experiment
            try:
                self._add_folds(experiment, config)
            except UserError as error:
                raise UserError(f"{name}: {error}") from None
        self.stages = {stage.name: stage for fit in self.fits.values() for stage in fit.stages}
        self._fits_by_model_path = {fit.model_path: fit for fit in self.fits.values()}

    def get_entry(self, wildcards: Any) -> PlanEntry:
        """Return the entry that a job's `wildcards` name, or exit if it is not part of this run."""
        try:
            match dict(wildcards.items()):
                case {"fit": path}:
                    return self.fits[path]
                case {"model_parent": path}:
                    return self._fits_by_model_path[f"{path}/model"]
                case {"test": path}:
                    return self.tests[path]
                case {"experiment": name}:
                    experiment = self.experiments[name]
                    return PlanEntry({}, {"experiments": [experiment.output_listing]}, experiment)
                case {"person": person, **others}:
                    subject = f"{others.get('corpus', 'simulated')}/{person}"
                    if subject not in self.recordings:
                        raise KeyError(subject)
                    name = others.get("preparation")
                    return PlanEntry({"person": [subject]}, {"detector": name and self._preparations[name]})
        except KeyError as error:
            folds = ", ".join(self.tests)
            sys.exit(f"error: {error.args[0]} is not part of this run, whose folds are {folds}")
        experiments = [experiment.output_listing for experiment in self.experiments.values()]
        return PlanEntry({"all": list(self.recordings)}, {"experiments": experiments})

    def sum_hours(self, subjects: Iterable[str]) -> float:
        return sum(self.hours_by_subject[subject] for subject in subjects)

    def _add_preparation(self, detector: Detector) -> str:
        keys = detector.input_settings
        settings = detector.settings.model_dump(mode="json", include=None if keys is None else set(keys))
        preparation = {"name": get_import_path(detector.name), "settings": settings}
        name = f"{detector.input_name}-{hash_json(preparation)[:8]}"
        self._preparations[name] = preparation
        return name

    def _add_folds(self, experiment: ExperimentPlan, config: Config) -> None:
        name, split, recordings = experiment.name, experiment.settings.split, self._training_recordings
        if config.cross_validate:
            for fold in splits.make_outer_folds(recordings, split, experiment.detector.prefers_leave_one_out):
                path = f"{name}/folds/{fold.name}"
                self._add_fit(experiment, path, f"{path}/model", fold)
                self._add_test(experiment, path, f"{path}/model", self._find_subjects(fold.test))
        if config.final_model:
            self._add_fit(
                experiment, f"{name}/final", f"{name}/model", splits.make_final_fold(recordings, split)
            )
            for corpus in (key for key, corpus in self._corpora.items() if corpus["test_only"]):
                subjects = sorted(subject for subject in self.recordings if subject.startswith(f"{corpus}/"))
                self._add_test(experiment, f"{name}/tests/{corpus}", f"{name}/model", subjects)

    def _add_fit(self, experiment: ExperimentPlan, path: str, model: str, fold: splits.OuterFold) -> None:
        split = experiment.settings.split
        plan = plan_fit(experiment.detector, self._training_recordings, fold, split)
        experiment.settings.calibration.check_background_hours(plan.background_h, split.little_background_h)
        readable_subjects = [
            subject
            for subject in self._find_subjects(plan.all_persons)
            if any(map(plan.layout.can_read, {recording.channels for recording in self.recordings[subject]}))
        ]
        roles = {"train": plan.train, "validation": plan.validation, "calibration": plan.calibration}
        subjects_by_role = {
            role: [subject for subject in readable_subjects if subject.partition("/")[2] in persons]
            for role, persons in roles.items()
        }
        metadata = {
            "split": plan.split_record,
            "layout": plan.layout._asdict(),
            "subjects": readable_subjects,
            "inner_folds": plan.inner_folds,
            "evidence": self._get_evidence(readable_subjects),
            "deployable": not fold.test,
        }
        self.fits[path] = FitEntry(subjects_by_role, metadata, experiment, path, model)
        experiment.output_listing["models"].append(model)

    def _add_test(self, experiment: ExperimentPlan, path: str, model: str, subjects: list[str]) -> None:
        _, kind, name = path.split("/")
        metadata = {"fold": name, "test_corpus": kind == "tests", "evidence": self._get_evidence(subjects)}
        self.tests[path] = PlanEntry({"test": subjects}, metadata, experiment, path, model)
        experiment.output_listing["metrics"].append(f"{path}/metrics.json")

    def _find_subjects(self, persons: Iterable[str]) -> list[str]:
        selected = set(persons)
        return sorted(
            {recording.subject for recording in self._training_recordings if recording.person in selected}
        )

    def _get_evidence(self, subjects: list[str]) -> dict[str, str]:
        corpora = sorted({subject.partition("/")[0] for subject in subjects})
        return {corpus: self._corpora[corpus]["evidence"] for corpus in corpora}
