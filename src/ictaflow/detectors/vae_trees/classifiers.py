"""The trees of `vae-trees`: their training table, feature selection, fitting and scoring."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ictaflow.datasets.shards import (
    CachedRecording,
    SelectedWindows,
    get_window_times,
    sample_evenly,
    select_windows,
)
from ictaflow.detectors.base import Arrays, Piece, PieceScorer, TrainingSet
from ictaflow.detectors.vae_trees.descriptors import RECONSTRUCTION_ERROR, FeatureExtractor
from ictaflow.detectors.vae_trees.settings import RefinementSettings, VaeTreesSettings
from ictaflow.errors import UserError
from ictaflow.files import encode_utf8, read_json, write_json
from ictaflow.io.array_store import open_arrow_file
from ictaflow.preprocessing.signal import Span, label_windows
from ictaflow.progress import track_progress
from ictaflow.training import boosters
from ictaflow.training.settings import BoosterSettings

_MIN_BATCH_WINDOWS = 80  # a smaller batch costs the VAE nearly as much
_ROW_GROUP_SIZE = 20_000


def write_features(
    path: Path, training: TrainingSet, extractor: FeatureExtractor, settings: VaeTreesSettings
) -> None:
    """Write the features of all seizure windows and a sample of the background as a Parquet table.

    Validation persons are included if the fit has inner folds. Feature columns have a colon in their names.
    """
    sources = training.train + training.validation if training.inner_folds else training.train

    def list_spans(source: CachedRecording) -> list[Span]:
        return settings.windows.make_spans(source.recording.segments_s)

    def compute_labels(source: CachedRecording) -> np.ndarray:
        return label_windows(*get_window_times(list_spans(source)), source.recording.seizures)

    labels = list(map(compute_labels, sources))
    sampling = settings.sampling
    seizure_count = sum(map(np.sum, labels))
    max_count = min(int(sampling.background_ratio * seizure_count), sampling.max_background_windows)
    rng = np.random.default_rng(training.seed)
    background_masks = sample_evenly(
        sources, lambda source: ~compute_labels(source), max_count, sampling.background_run, rng
    )
    matrix = np.empty((seizure_count + sum(map(np.sum, background_masks)), len(extractor.names)), np.float32)
    is_analysed = np.empty(len(matrix), bool)
    tables = []
    row_count = 0
    for index, source in enumerate(track_progress(sources, "recordings")):
        recording, signal = source.recording, source.open_signal()
        selected_mask = labels[index] | background_masks[index]
        for batch in _group_into_batches(select_windows(list_spans(source), selected_mask)):
            parts = [source.read_prepared(part.span_index)["descriptors"][part.windows] for part in batch]
            rows = slice(row_count, row_count := row_count + sum(map(len, parts)))
            runs = (run for part in batch for run in part.iter_runs())
            matrix[rows], is_analysed[rows] = extractor(signal, runs, np.vstack(parts))
        start_s, end_s = get_window_times(list_spans(source))
        columns = {
            "corpus": recording.corpus,
            "person": recording.person,
            "recording": encode_utf8(recording.name).decode(),
            "start_s": start_s[selected_mask],
            "end_s": end_s[selected_mask],
            "seizure": labels[index][selected_mask],
            "training_person": index < len(training.train),
        }
        tables.append(pd.DataFrame(columns))
    windows = pd.concat(tables, ignore_index=True).assign(analysed=is_analysed)
    _write_feature_table(path, windows, matrix, extractor.names)


def _group_into_batches(selections: Iterable[SelectedWindows]) -> Iterator[list[SelectedWindows]]:
    batch: list[SelectedWindows] = []
    for selected in selections:
        batch.append(selected)
        if sum(len(part.windows) for part in batch) >= _MIN_BATCH_WINDOWS:
            yield batch
            batch = []
    if batch:
        yield batch


def _write_feature_table(path: Path, windows: pd.DataFrame, matrix: np.ndarray, names: Sequence[str]) -> None:
    table = pa.Table.from_pandas(windows, preserve_index=False, nthreads=1).replace_schema_metadata()
    schema = pa.schema([*table.schema, *((name, pa.float32()) for name in names)])
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with open_arrow_file(path, "wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        for first in range(0, len(windows), _ROW_GROUP_SIZE):
            features = np.ascontiguousarray(matrix[first : first + _ROW_GROUP_SIZE].T)
            columns = [*table.slice(first, _ROW_GROUP_SIZE).columns, *features]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))


def _read_feature_table(
    path: Path, names: Sequence[str] | None = None
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """Return the columns that identify each window, the matrix (windows, names) and `names`, by default all."""
    with open_arrow_file(path) as source, pq.ParquetFile(source) as file:
        columns = file.schema_arrow.names
        names = list(names or [name for name in columns if ":" in name])
        windows = file.read([name for name in columns if ":" not in name], use_threads=False).to_pandas()
        matrix = np.empty((len(windows), len(names)), np.float32, order="F")
        for index, name in enumerate(names):
            matrix[:, index] = file.read([name], use_threads=False)[name].to_numpy()
    return windows, matrix, names


def write_selection(
    path: Path, features_path: Path, training: TrainingSet, settings: VaeTreesSettings
) -> None:
    """Write the features with the highest LightGBM gain. Only the training persons' windows are used."""
    refinement = settings.refinement
    windows, matrix, names = _read_feature_table(features_path)
    is_used = (windows["analysed"] & windows["training_person"]).to_numpy()
    labels = windows["seizure"].to_numpy()[is_used]
    if not is_used.all():
        matrix = matrix[is_used]
    limits = fit_feature_limits(matrix, names, refinement.clip_quantile)
    limits = limits.take_features(np.flatnonzero([_is_candidate(name, refinement) for name in limits.names]))
    selector_settings = BoosterSettings(
        trees=refinement.selector_trees,
        learning_rate=0.1,
        max_seizure_weight=settings.boosters.max_seizure_weight,
    )
    selector = boosters.fit_booster(
        "lightgbm", limits(matrix, names), labels, selector_settings, training.seed, training.hardware.threads
    )
    gain = selector.feature_importance("gain")
    best = np.argsort(-gain, kind="stable")[: refinement.keep]
    importance = gain[best] / max(gain.sum(), 1e-12)
    write_json(path, {**limits.take_features(best)._asdict(), "importance": importance})


def _is_candidate(feature: str, refinement: RefinementSettings) -> bool:
    if feature.startswith("vae:unexplained") and not refinement.unexplained:
        return False
    return refinement.use in ("both", "vae" if feature.startswith("vae:") else "descriptors")


def fit_boosters(
    features_path: Path,
    selection_path: Path,
    training: TrainingSet,
    settings: BoosterSettings,
    excluded_persons: Sequence[str] = (),
) -> dict[str, Any]:
    """Return each booster by name, fitted on the selected features of all but `excluded_persons`."""
    selection = FeatureSelection.from_json(read_json(selection_path))
    windows, matrix, names = _read_feature_table(features_path, selection.names)
    is_used = (windows["analysed"] & ~windows["person"].isin(excluded_persons)).to_numpy()
    rows, labels = selection(matrix, names)[is_used], windows["seizure"].to_numpy()[is_used]
    return {
        name: boosters.fit_booster(name, rows, labels, settings, training.seed, training.hardware.threads)
        for name in dict.fromkeys(settings.names)
    }


def make_scorer(
    extractor: FeatureExtractor, selection_path: Path, models: Mapping[str, Any], threads: int
) -> PieceScorer:
    """Return the function that gives each booster's probabilities and the VAE's `reconstruction_error`."""
    selection = FeatureSelection.from_json(read_json(selection_path))
    predictors = {name: boosters.make_predictor(name, model, threads) for name, model in models.items()}

    def score_piece(piece: Piece) -> Arrays:
        matrix, is_analysed = extractor(piece.signal, [piece.span], piece.prepared["descriptors"])
        rows = selection(matrix, extractor.names)
        columns = {name: predict(rows) for name, predict in predictors.items()}
        columns["reconstruction_error"] = matrix[:, extractor.names.index(RECONSTRUCTION_ERROR)]
        return {name: np.where(is_analysed, values, np.nan) for name, values in columns.items()}

    return score_piece


class FeatureSelection(NamedTuple):
    """Feature names, each with a median for imputation and limits for clipping. Stored as `selection.json`."""

    names: list[str]
    median: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __call__(self, matrix: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return the selected columns of `matrix` (rows, names), imputed and clipped."""
        indices = {name: index for index, name in enumerate(names)}
        if missing := [name for name in self.names if name not in indices]:
            raise UserError(f"the model needs features that are not computed: {', '.join(missing[:5])}")
        selected = matrix[:, [indices[name] for name in self.names]]
        return np.where(np.isfinite(selected), selected, self.median).clip(self.low, self.high)

    def take_features(self, indices: np.ndarray) -> FeatureSelection:
        return FeatureSelection(
            [self.names[index] for index in indices], *(values[indices] for values in self[1:])
        )

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> FeatureSelection:
        return cls(values["names"], *(np.array(values[key], np.float32) for key in cls._fields[1:]))


def fit_feature_limits(matrix: np.ndarray, names: Sequence[str], clip_quantile: float) -> FeatureSelection:
    """Return the medians and limits of the columns of `matrix` that are not constant after clipping."""
    quantiles = np.zeros((3, len(names)), np.float32)
    for index, values in enumerate(matrix.T):
        if len(finite := values[np.isfinite(values)]):
            quantiles[:, index] = np.quantile(finite, [0.5, clip_quantile, 1 - clip_quantile])
    return FeatureSelection(list(names), *quantiles).take_features(
        np.flatnonzero(quantiles[2] - quantiles[1] > 1e-6)
    )
