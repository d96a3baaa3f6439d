"""The protocol of built-in and user-defined detectors. It does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ictaflow.channels.montage import ANY_MONTAGE, Layout
from ictaflow.datasets.recording import Recording
from ictaflow.datasets.shards import CachedRecording
from ictaflow.io.array_store import Arrays
from ictaflow.preprocessing.signal import Signal, Span, label_windows, make_spans
from ictaflow.settings import Settings
from ictaflow.training.settings import Checkpoint, Hardware

ScoredRecording = tuple[Recording, Any]  # with a table of `start_s`, `end_s` and each candidate's scores


class TrainingSet(NamedTuple):
    """The inputs of a fit. They include no held-out person."""

    train: list[CachedRecording]
    validation: list[CachedRecording]  # other persons; empty unless the detector `needs_validation`
    inner_folds: list[list[str]]  # groups of persons; empty unless calibration is out-of-fold
    layout: Layout
    seed: int
    hardware: Hardware
    scratch_directory: Path  # a directory for intermediate files, which are not part of the model
    resume: Checkpoint | None = None


class Fitted(NamedTuple):
    """The files that `fit` wrote, in a fold's directory or in a saved model, and how to run them."""

    folder: Path
    layout: Layout
    candidates: Sequence[str]  # the classifiers to compute scores for
    hardware: Hardware


class Piece(NamedTuple):
    """Consecutive windows to score. A recording's pieces come in order."""

    signal: Signal
    span: Span
    prepared: Arrays
    memory: dict[str, Any]  # empty at the start of a recording, then kept for the scorer between pieces


# Returns each window's probability of seizure, or NaN if it cannot be analysed. A mapping holds that under
# each candidate's name, and may add `channel:NAME` columns with each channel's contribution to the score.
PieceScorer = Callable[[Piece], np.ndarray | Arrays]


class FitStage(NamedTuple):
    """One step of a fit. The workflow runs it as a rule, and caches its output.

    Every stage may read the fit's layout, seed, precision and inner folds.
    """

    name: str  # of the rule
    output: str  # the path below the fit's directory; a directory if it has no suffix
    method_name: str  # the name of the detector's method that runs the stage
    upstream: tuple[str, ...] = ()  # the earlier stages whose outputs it reads
    roles: tuple[str, ...] = ("train", "validation")  # the fields of `TrainingSet` whose recordings it reads
    out_of_fold_roles: tuple[str, ...] = ()  # further roles that it reads if the fit has inner folds
    reads_prepared: bool = True  # whether it reads those recordings' cached `prepare` results
    settings: tuple[str, ...] | None = None  # dotted keys, those of `upstream` included; None is all
    is_in_model: bool = True
    allows_gpu: bool = True  # it requests a GPU if the detector's `uses_gpu` is true as well
    timeout_minutes: tuple[float, float] = (15, 0.1)  # fixed, and per hour of EEG
    # Both estimates are rough. They take the detector's settings and the hours of training EEG.
    estimate_cpu_s: Callable[[Any, float], float] = lambda settings, hours: 3 + 0.03 * hours
    estimate_output_bytes: Callable[[Any, float], float] = lambda settings, hours: 0

    @property
    def is_directory(self) -> bool:
        return not Path(self.output).suffix

    def get_roles(self, has_inner_folds: bool) -> tuple[str, ...]:
        return self.roles + self.out_of_fold_roles if has_inner_folds else self.roles

    def select_settings(self, settings: Settings) -> dict[str, Any]:
        """Return the part of a detector's `settings` that the stage depends on, as nested JSON values."""
        if self.settings is None:
            return settings.model_dump(mode="json")
        included: dict[str, Any] = {}
        for key in sorted(self.settings, reverse=True):  # a whole section replaces its single keys
            section, _, field = key.partition(".")
            included[section] = included.get(section, set()) | {field} if field else True
        return settings.model_dump(mode="json", include=included)


class Detector(ABC):
    Settings: ClassVar[type[Settings]] = Settings
    config_section: ClassVar[str] = "options"  # the key of its settings in the config

    window_s: float = 4  # both are multiples of half a second
    hop_s: float = 2
    history_s: float = 0  # how much signal before its window a score may depend on
    margin_s: float = 10  # how far past its span `prepare` may read, which delays a live alarm

    input_name: ClassVar[str] = "input"  # of the directory that caches what `prepare` returns
    input_settings: ClassVar[tuple[str, ...] | None] = None  # the settings that `prepare` reads; None is all

    uses_gpu: ClassVar[bool] = False
    needs_validation: ClassVar[bool] = False  # whether `fit` needs validation persons
    prefers_leave_one_out: ClassVar[bool] = False  # the default split of a small cohort, instead of k-fold

    candidates: Sequence[str] = ("probability",)  # its classifiers; calibration chooses one
    extra_columns: ClassVar[tuple[str, ...]] = ()  # further columns to store in a fold's score table
    annotated_only: bool = False  # whether time that a corpus leaves unlabelled is left out of validation

    fit_stages: ClassVar[tuple[FitStage, ...]] = (
        FitStage(
            "fit",
            "fitted",
            "_write_fitted_directory",
            timeout_minutes=(120, 0.3),
            estimate_cpu_s=lambda settings, hours: 60 + 0.1 * hours,
        ),
    )
    out_of_fold_stage: ClassVar[FitStage] = FitStage(
        "out_of_fold",
        "validation_scores.parquet",
        "score_out_of_fold",
        is_in_model=False,
        timeout_minutes=(240, 1),
        estimate_cpu_s=lambda settings, hours: 200 + 0.5 * hours,
    )
    model_subdirectory: ClassVar[str] = "fitted"  # of the fit's directory; `load` receives it as its folder

    def __init__(self, settings: Any = None, name: str = "") -> None:
        self.settings: Any = self.Settings() if settings is None else settings
        self.name = name or f"{type(self).__module__}:{type(self).__qualname__}"

    @abstractmethod
    def prepare(self, signal: Signal, span: Span) -> Arrays:
        """Return the span's input. It is cached for all folds, so it may depend on nothing fitted."""

    @abstractmethod
    def fit(self, training: TrainingSet, folder: Path) -> None:
        """Write the fitted files into `folder`, which becomes the saved model."""

    @abstractmethod
    def load(self, fitted: Fitted) -> PieceScorer:
        """Return the function that scores pieces with what `fit` wrote."""

    def run_stage(self, stage: FitStage, training: TrainingSet, directory: Path, output: Path) -> None:
        """Write the output of one of `fit_stages` to `output`.

        Earlier stages' outputs are read from `directory`, or from `training.scratch_directory` if not in the model.
        """
        if stage.is_directory:
            output.mkdir()
        getattr(self, stage.method_name)(training, directory, output)

    def _write_fitted_directory(self, training: TrainingSet, directory: Path, output: Path) -> None:
        self.fit(training, output)

    def choose_layout(self, recordings: Sequence[Recording]) -> Layout:
        """Return the channels to read, given the training persons' recordings."""
        return ANY_MONTAGE

    def get_calibration_defaults(self, little_background: bool) -> dict[str, Any]:
        """Return values for the calibration settings that are null in the config."""
        return {"objective": "event-f1", "smoothing_s": [0, 6, 14, 22], "min_run_s": [0, 4, 8]}

    @property
    def calibrates_out_of_fold(self) -> bool:
        """Return whether, with little validation background, it is calibrated on all persons out-of-fold."""
        return not self.needs_validation

    def score_out_of_fold(self, training: TrainingSet, directory: Path) -> Iterator[ScoredRecording] | None:
        """Return out-of-fold scores that reuse the fit in `directory`, or None to refit for each inner fold."""
        return None

    def labelled(self, sources: Sequence[CachedRecording]) -> Iterator[tuple[Arrays, np.ndarray]]:
        """Yield every span's prepared input, and whether each of its windows is seizure."""
        for source in sources:
            for span_index, span in enumerate(
                make_spans(source.recording.segments_s, self.window_s, self.hop_s)
            ):
                labels = label_windows(span.start_s, span.end_s, source.recording.seizures)
                yield source.read_prepared(span_index), labels


class StagedDetector(Detector):
    """A detector that declares its own `fit_stages`, whose outputs lie directly in the fit's directory."""

    model_subdirectory = ""

    def fit(self, training: TrainingSet, folder: Path) -> None:
        for stage in self.fit_stages:
            output_directory = folder if stage.is_in_model else training.scratch_directory
            self.run_stage(stage, training, folder, output_directory / stage.output)
