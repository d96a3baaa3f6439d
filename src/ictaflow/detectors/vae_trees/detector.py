"""`vae-trees` as a detector with four fit stages. Each method imports only the libraries that it needs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ictaflow.channels.montage import STANDARD_PAIRS, Layout
from ictaflow.datasets.recording import Recording
from ictaflow.detectors.base import (
    Arrays,
    FitStage,
    Fitted,
    PieceScorer,
    ScoredRecording,
    StagedDetector,
    TrainingSet,
)
from ictaflow.detectors.scoring import Scorer, score_cached_recordings
from ictaflow.detectors.vae_trees.settings import VaeTreesSettings, find_layout_channels
from ictaflow.errors import UserError
from ictaflow.preprocessing.signal import Signal, Span
from ictaflow.training.boosters import load_booster, save_booster
from ictaflow.training.settings import Hardware

if TYPE_CHECKING:
    from ictaflow.detectors.vae_trees.descriptors import FeatureExtractor


VAE_FILE = "vae.safetensors"
FEATURES_FILE = "features.parquet"
SELECTION_FILE = "selection.json"
BOOSTERS_DIRECTORY = "boosters"

_VAE_SETTINGS = ("windows", "vae")
_FEATURE_SETTINGS = (*_VAE_SETTINGS, "descriptors", "encode", "sampling")


def _estimate_vae_cpu_s(settings: VaeTreesSettings, hours: float) -> float:
    return settings.vae.estimate_cpu_s(min(hours * 3600 / settings.windows.hop_s, settings.vae.max_windows))


class VaeTreesDetector(StagedDetector):
    Settings = VaeTreesSettings
    settings: VaeTreesSettings
    config_section = "vae_trees"
    input_name = "descriptors"
    input_settings = ("windows", "descriptors")
    margin_s = 0
    uses_gpu = True
    needs_validation = True
    prefers_leave_one_out = True
    extra_columns = ("reconstruction_error",)
    fit_stages = (
        FitStage(
            "vae",
            VAE_FILE,
            "_write_vae",
            reads_prepared=False,
            settings=_VAE_SETTINGS,
            timeout_minutes=(120, 0.02),
            estimate_cpu_s=_estimate_vae_cpu_s,
        ),
        FitStage(
            "features",
            FEATURES_FILE,
            "_write_features",
            upstream=("vae",),
            roles=("train",),
            out_of_fold_roles=("validation",),
            settings=_FEATURE_SETTINGS,
            is_in_model=False,
            estimate_output_bytes=lambda settings, hours: min(200e6, 3.6e6 * hours),
        ),
        FitStage(
            "selection",
            SELECTION_FILE,
            "_write_selection",
            upstream=("features",),
            roles=(),
            settings=(*_FEATURE_SETTINGS, "refinement", "boosters.max_seizure_weight"),
            allows_gpu=False,
        ),
        FitStage(
            "boosters",
            BOOSTERS_DIRECTORY,
            "_write_boosters",
            upstream=("features", "selection"),
            roles=(),
            allows_gpu=False,
        ),
    )
    out_of_fold_stage = StagedDetector.out_of_fold_stage._replace(
        name="boosters_out_of_fold",
        upstream=("vae", "features", "selection"),
        timeout_minutes=(15, 0.1),
        estimate_cpu_s=lambda settings, hours: 10 + 0.5 * hours,
    )

    def __init__(self, settings: VaeTreesSettings | None = None, name: str = "vae-trees") -> None:
        super().__init__(settings, name)
        self.window_s = self.settings.windows.window_s
        self.hop_s = self.settings.windows.hop_s
        self.candidates = list(dict.fromkeys(self.settings.boosters.names))

    @property
    def calibrates_out_of_fold(self) -> bool:
        return True

    def choose_layout(self, recordings: Sequence[Recording]) -> Layout:
        return choose_common_layout(self.settings.windows.layout, recordings)

    def get_calibration_defaults(self, little_background: bool) -> dict[str, Any]:
        return {"objective": "window-f1", "smoothing_s": [0, 7.5, 12.5, 22.5], "min_run_s": [0, 5, 10]}

    def prepare(self, signal: Signal, span: Span) -> Arrays:
        from ictaflow.detectors.vae_trees.descriptors import prepare_descriptors

        return prepare_descriptors(signal, span, self.settings.windows.layout, self.settings.descriptors)

    def _write_vae(self, training: TrainingSet, directory: Path, output: Path) -> None:
        from ictaflow.detectors.vae_trees.vae import write_vae

        write_vae(output, training, self.settings.windows, self.settings.vae)

    def _write_features(self, training: TrainingSet, directory: Path, output: Path) -> None:
        from ictaflow.detectors.vae_trees.classifiers import write_features

        extractor = self._load_extractor(directory, training.layout, training.hardware)
        write_features(output, training, extractor, self.settings)

    def _write_selection(self, training: TrainingSet, directory: Path, output: Path) -> None:
        from ictaflow.detectors.vae_trees.classifiers import write_selection

        write_selection(output, training.scratch_directory / FEATURES_FILE, training, self.settings)

    def _write_boosters(self, training: TrainingSet, directory: Path, output: Path) -> None:
        from ictaflow.detectors.vae_trees.classifiers import fit_boosters

        paths = training.scratch_directory / FEATURES_FILE, directory / SELECTION_FILE
        for name, model in fit_boosters(*paths, training, self.settings.boosters).items():
            save_booster(name, model, output)

    def score_out_of_fold(self, training: TrainingSet, directory: Path) -> Iterator[ScoredRecording]:
        """Refit only the boosters for each inner fold. The VAE and the selection never fit on validation persons."""
        from ictaflow.detectors.vae_trees.classifiers import fit_boosters, make_scorer

        fitted = Fitted(directory, training.layout, self.candidates, training.hardware)
        extractor = self._load_extractor(directory, training.layout, training.hardware)
        paths = training.scratch_directory / FEATURES_FILE, directory / SELECTION_FILE
        for persons in training.inner_folds:
            models = fit_boosters(*paths, training, self.settings.boosters, excluded_persons=persons)
            score_piece = make_scorer(
                extractor, directory / SELECTION_FILE, models, training.hardware.threads
            )
            sources = [
                source
                for source in training.train + training.validation
                if source.recording.person in persons
            ]
            yield from score_cached_recordings(Scorer(self, fitted, score_piece).score_stay, sources, self)

    def load(self, fitted: Fitted) -> PieceScorer:
        from ictaflow.detectors.vae_trees.classifiers import make_scorer

        extractor = self._load_extractor(fitted.folder, fitted.layout, fitted.hardware)
        models = {name: load_booster(name, fitted.folder / BOOSTERS_DIRECTORY) for name in fitted.candidates}
        return make_scorer(extractor, fitted.folder / SELECTION_FILE, models, fitted.hardware.threads)

    def _load_extractor(self, directory: Path, layout: Layout, hardware: Hardware) -> FeatureExtractor:
        from ictaflow.detectors.vae_trees.descriptors import FeatureExtractor
        from ictaflow.detectors.vae_trees.vae import VaeEncoder

        encoder = VaeEncoder(directory / VAE_FILE, self.settings.vae.input_limit, hardware)
        return FeatureExtractor(encoder, layout, self.settings)


def choose_common_layout(kind: str, recordings: Iterable[Recording]) -> Layout:
    """Return the channels that at least half of the persons provide, the most frequent first."""
    channels_by_person: dict[str, set[str]] = defaultdict(set)
    for person, channels in {(recording.person, recording.channels) for recording in recordings}:
        channels_by_person[person].update(find_layout_channels(channels, kind))
    counts = Counter(name for names in channels_by_person.values() for name in names)
    candidates = [*STANDARD_PAIRS, *sorted(set(counts) - set(STANDARD_PAIRS))]
    common = [name for name in candidates if 2 * counts[name] >= max(1, len(channels_by_person))]
    if not common:
        raise UserError(f"no channel of the {kind} layout is shared by half of the training persons")
    return Layout(kind, tuple(sorted(common, key=lambda name: -counts[name])), math.ceil(len(common) / 2))
