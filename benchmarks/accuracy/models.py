"""The corpora, and the models fitted with some persons held out."""

import subprocess
import sys
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import ictaflow
from ictaflow.config import parse_config
from ictaflow.datasets import splits
from ictaflow.datasets.cohort import read_corpus
from ictaflow.datasets.settings import SplitSettings
from ictaflow.detectors.channelwise.detector import ChannelwiseDetector
from ictaflow.fitting import FitConfig, fit_model
from ictaflow.training.settings import Hardware
from ictaflow.workflow.cohort import load_validated_cohort
from ictaflow.workflow.in_process import cache_sources

PATIENT_CORPORA = ("chbmit", "siena", "onsets")
LAB_CORPORA = ("mumtaz", "guinea-bissau", "ahepa")
TRAINING_CORPORA = (*PATIENT_CORPORA, "seizure-free", *LAB_CORPORA)
SEIZURE_FREE_CORPORA = ("seizure-free", *LAB_CORPORA, "sleep")
CONFIG = {"persons": {"same_id": "one-person"}}  # `onsets` and `chbmit` share persons


class CrossValidation:
    """Caches models and in-context corpora in `work_directory`, so a second run fits nothing."""

    def __init__(
        self,
        data_directory: Path,
        tools_directory: Path,
        work_directory: Path,
        threshold: float | None = None,
    ) -> None:
        self.work_directory = work_directory
        self.threshold = threshold  # overrides each model's threshold
        config = parse_config({"data": [str(data_directory / name) for name in TRAINING_CORPORA], **CONFIG})
        self._training = load_validated_cohort(config).training
        self.corpora = {corpus.name: corpus for corpus in self._training}
        self.corpora["sleep"] = read_corpus(data_directory / "sleep")
        for name in ("chbmit", "siena"):
            directory = work_directory / f"{name}-in-context"
            if not directory.exists():
                subprocess.run(
                    [sys.executable, tools_directory / "in_context.py", data_directory / name, directory],
                    check=True,
                )
            self.corpora[directory.name] = read_corpus(directory)
        recordings = [
            recording for name in (*TRAINING_CORPORA, "sleep") for recording in self.corpora[name].recordings
        ]
        self.folds = splits.make_outer_folds(recordings, SplitSettings(kind="k-fold"), one_out=False)

    @cached_property
    def _sources(self):
        return cache_sources(self._training, ChannelwiseDetector(), self.work_directory / "cache")

    def get_model_without(self, name: str, persons: Collection[str]):
        """Return the model that is fitted and calibrated on everyone else."""
        directory = self.work_directory / "models" / name
        if not directory.exists():
            print(f"Fitting {name}", file=sys.stderr)
            sources = [source for source in self._sources if source.recording.person not in persons]
            evidence = {corpus.name: corpus.evidence for corpus in self._training}
            fit_model(
                directory,
                ChannelwiseDetector(name="channelwise"),
                sources,
                evidence,
                FitConfig(),
                Hardware("cpu"),
            )
        return ictaflow.load_model(directory, device="cpu").with_threshold(self.threshold)

    @cached_property
    def model_by_person(self):
        """The model of the fold that holds each person out."""
        models = {fold.name: self.get_model_without(f"fold-{fold.name}", fold.test) for fold in self.folds}
        return {person: models[fold.name] for fold in self.folds for person in fold.test}
