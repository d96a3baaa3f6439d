"""Turns a stay's scores into each file's stored result. Plain `detect` and `--follow` both write through this."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ictaflow.detection.planned_files import AvailableFile, PlannedFile
from ictaflow.detection.records import DetectionRecord, read_scores
from ictaflow.detection.result_store import ResultStore
from ictaflow.detection.score_cache import get_cache_path, save_cached_scores
from ictaflow.detectors.scoring import ScoreTable
from ictaflow.errors import UserError, format_error
from ictaflow.files import hash_json
from ictaflow.inference.coverage import find_unused_labels
from ictaflow.inference.events import FileResult
from ictaflow.inference.model import Model
from ictaflow.preprocessing.stay import Stay

_POSTPROCESSING_CONTEXT_S = 600  # a file's events depend on no score that is further away


class Outcome(NamedTuple):
    recording: Path
    events_file: Path | None = None
    events: int = 0
    unanalysed_s: float = 0
    notes: tuple[str, ...] = ()  # among them, lost electrodes and unused signals
    error: str | None = None


def write_stay(
    stay: Stay[PlannedFile],
    table: ScoreTable,
    scored_archived_indices: frozenset[int],
    model: Model,
    store: ResultStore,
    has_new_scores: bool = True,
    written_until_s: float = 0,
) -> list[Outcome]:
    """Write the results and the score cache, and return the outcome of each requested file.

    `table` holds the stay's raw scores, but of archived files only those in `scored_archived_indices`.
    Files that end well before `written_until_s` are skipped, unless their name or stay has changed.
    """
    stay_key = hash_json([stay.files[0].identity, stay.files[0].inode])
    unused_by_file = [
        find_unused_labels(model.layout, file.header)
        if isinstance(file, AvailableFile)
        else file.previous_result.record.unused
        for file in stay.files
    ]
    results = model.extractor.extract_file_results(stay, table, unused_by_file)
    unscored = [
        index
        for index, file in enumerate(stay.files)
        if not file.header and index not in scored_archived_indices
    ]
    # Kept scores are read first, since files that swapped names overwrite each other's outputs.
    kept_scores = {
        index: read_scores(file.previous_result.scores_path)
        for index, file in enumerate(stay.files)
        if file.previous_result
        and _keeps_previous_result(stay, index, unscored, model)
        and store.is_unchanged(file.previous_result)
    }
    cache_path = get_cache_path(store.directory, stay_key)
    notes = []
    if (has_new_scores or not cache_path.exists()) and not all(file.write_error for file in stay.files):
        try:
            save_cached_scores(stay, model, table, scored_archived_indices, cache_path)
        except OSError as error:
            notes.append(format_error(error))
    outcomes = []
    for index, (file, result) in enumerate(zip(stay.files, results, strict=True)):
        previous = file.previous_result
        is_settled = (
            stay.offsets_s[index] + stay.durations_s[index] + _POSTPROCESSING_CONTEXT_S < written_until_s
        )
        if is_settled and previous and (previous.name, previous.record.stay) == (file.name, stay_key):
            continue
        try:
            record = _write_file_result(file, result, kept_scores.get(index), stay_key, model, store)
            outcome = _build_outcome(file, record, store, notes) if isinstance(file, AvailableFile) else None
        except (UserError, OSError) as error:
            outcome = Outcome(file.header.path, error=format_error(error)) if file.header else None
        if outcome and file.is_requested:
            outcomes.append(outcome)
    return outcomes


def _keeps_previous_result(
    stay: Stay[PlannedFile], index: int, unscored: Sequence[int], model: Model
) -> bool:
    """Return whether to keep the stored events: another model's of an unrequested file, or near an unscored file."""
    file = stay.files[index]
    assert file.previous_result
    record = file.previous_result.record
    if (record.model_key, record.threshold) != (model.cache_key, model.point.threshold):
        return not file.is_requested
    start_s = stay.offsets_s[index] - model.detector.history_s - _POSTPROCESSING_CONTEXT_S
    end_s = stay.offsets_s[index] + stay.durations_s[index] + _POSTPROCESSING_CONTEXT_S
    lacks_context = any(
        start_s < stay.offsets_s[i] + stay.durations_s[i] and stay.offsets_s[i] < end_s for i in unscored
    )
    return lacks_context and record.identity == file.identity


def _write_file_result(
    file: PlannedFile,
    result: FileResult,
    kept_scores: ScoreTable | None,
    stay_key: str,
    model: Model,
    store: ResultStore,
) -> DetectionRecord:
    if file.write_error:
        raise UserError(file.write_error)
    _check_name_still_free(file, store)
    kept = file.previous_result if kept_scores else None
    record = replace(kept.record if kept else _build_record(file, result, model), stay=stay_key)
    if isinstance(file, AvailableFile) and record.identity == file.identity:
        record = replace(record, stamp=file.status_hash, inode=file.inode)
    stored = store.write_result(file.name, record, kept_scores or result.scores, file.header)
    if isinstance(file, AvailableFile):
        for previous in (*file.previous_results, *file.replaced_results):
            if previous.scores_path != stored.scores_path:
                store.supersede_result(previous)
        file.previous_results, file.replaced_results = [stored], []
    else:
        file.previous_result = stored
    return stored.record


def _check_name_still_free(file: PlannedFile, store: ResultStore) -> None:
    """Raise UserError if another recording's result has taken the file's output paths since it was planned."""
    existing = store.read_result(store.get_paths(file.name).scores)
    expected = [file.previous_result, file.overwritable_result if isinstance(file, AvailableFile) else None]
    identities = {file.identity, *(result.record.identity for result in expected if result)}
    if (
        existing
        and existing.record.identity not in identities
        and not store.is_superseded(existing.scores_path)
    ):
        raise store.make_name_conflict_error(file.name, file.header.path if file.header else file.name)


def _build_record(file: PlannedFile, result: FileResult, model: Model) -> DetectionRecord:
    duration_s = file.segments_s[-1][1]
    saved_threshold = model.manifest["operating_point"]["threshold"]
    if isinstance(file, AvailableFile):
        notes = file.notes if file.is_requested else model.check_recording(file.header)
        notes = [*notes, *filter(None, [file.separation_note])]
    else:
        notes = file.previous_result.record.notes
    return DetectionRecord(
        file=file.name.name,
        duration_s=duration_s,
        segments_s=file.segments_s,
        start=file.start,
        model=str(model),
        model_key=model.cache_key,
        threshold=model.point.threshold,
        model_threshold=None if saved_threshold == model.point.threshold else saved_threshold,
        hop_s=model.detector.hop_s,
        events=result.events,
        unanalysed=[(0.0, duration_s)] if result.error_message else result.coverage.unanalysed,
        lost_s=result.coverage.lost_s,
        unused=result.coverage.unused,
        notes=notes,
        error=result.error_message,
        stay="",
        identity=file.identity,
        hashed_s=file.hashed_s,
        stamp=file.status_hash,
        inode=file.inode,
    )


def _build_outcome(
    file: AvailableFile, record: DetectionRecord, store: ResultStore, notes: Sequence[str]
) -> Outcome:
    path = file.header.path
    if record.error:
        return Outcome(path, unanalysed_s=record.duration_s, error=f"{path}: {record.error}")
    all_notes = (*record.notes, *record.coverage.format_notes(), *notes)
    return Outcome(
        path, store.get_paths(file.name).events, len(record.events), record.coverage.unanalysed_s, all_notes
    )
