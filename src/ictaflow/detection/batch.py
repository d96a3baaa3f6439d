"""`detect`: a saved model applied to files and directories. One bad file does not stop the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from ictaflow.detection.executor import ProcessExecutor, SerialExecutor, count_useful_cores
from ictaflow.detection.inputs import InputRecording, find_inputs
from ictaflow.detection.overview import write_overview
from ictaflow.detection.planned_files import AvailableFile, PlannedFile
from ictaflow.detection.planning import plan_stays
from ictaflow.detection.records import matches_recording
from ictaflow.detection.result_store import ResultStore
from ictaflow.detection.score_cache import CachedScores, load_cached_scores
from ictaflow.detection.stay_writer import Outcome, write_stay
from ictaflow.detectors.scoring import ScoreTable, concatenate_tables
from ictaflow.errors import UserError, format_error
from ictaflow.inference.model import Model, ModelSpec
from ictaflow.io.header import Header
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.fingerprint import hash_recording
from ictaflow.preprocessing.signal import sum_span_durations
from ictaflow.preprocessing.stay import Stay
from ictaflow.progress import ProgressMeter


def detect_files(
    spec: ModelSpec,
    paths: Sequence[Path],
    output_directory: Path,
    cores: int = 1,
    edf_annotations: bool = False,
) -> Iterator[Outcome]:
    """Write each recording's events and scores, and yield its outcome. Then write the overview."""
    store = ResultStore(output_directory, edf_annotations)
    inputs = find_inputs(paths)
    errors: dict[Path, str | None] = {}
    cores = count_useful_cores(spec, [item.path for item in inputs if not item.error], cores)
    with closing(ProcessExecutor(spec, cores) if cores > 1 else SerialExecutor()) as executor:
        try:
            for outcome in _BatchDetector(spec.load(), executor, store).detect_inputs(inputs):
                errors[outcome.recording] = outcome.error
                yield outcome
        except KeyboardInterrupt, GeneratorExit:
            write_overview(output_directory, errors, paths)  # consistent with the results already written
            raise
    write_overview(output_directory, errors, paths)


def open_input(item: InputRecording, model: Model, store: ResultStore) -> AvailableFile:
    """Return the recording, or raise UserError if `model` cannot read it."""
    if item.error:
        raise UserError(item.error)
    header = read_header(item.path)
    try:
        notes = [f"{name} is skipped as the original of this export" for name in item.original_names]
        return AvailableFile(item.name, header, model.check_recording(header) + notes, item.original_names)
    except UserError:
        _remove_stale_negative_result(item.name, header, model, store)
        raise


def _remove_stale_negative_result(name: Path, header: Header, model: Model, store: ResultStore) -> None:
    """Remove this model's result without events for a recording that it now refuses."""
    result = store.read_result(store.get_paths(name).scores)
    with suppress(UserError, OSError):
        is_negative = result and not result.record.events and result.record.model == str(model)
        if result and is_negative and matches_recording(result.record, header):
            store.remove_result(result)


class _BatchDetector:
    def __init__(self, model: Model, executor: SerialExecutor | ProcessExecutor, store: ResultStore) -> None:
        self._model = model
        self._executor = executor
        self._store = store
        self._meter = ProgressMeter("hours of EEG scored", per_unit=3600)

    def detect_inputs(self, inputs: Sequence[InputRecording]) -> Iterator[Outcome]:
        files = []
        for item in inputs:
            try:
                files.append(open_input(item, self._model, self._store))
            except (UserError, OSError) as error:
                yield Outcome(item.path, error=format_error(error))
        yield from self._detect_files(files)

    def _detect_files(self, files: Sequence[AvailableFile]) -> Iterator[Outcome]:
        planned = []
        for stay in plan_stays(files, self._store):
            requested = _list_requested_files(stay)
            if all(file.write_error for file in stay.files if file.header):
                yield from (Outcome(file.header.path, error=file.write_error) for file in requested)
                continue
            cached = load_cached_scores(stay, self._model, self._store.directory)
            self._meter.total += sum_span_durations(cached.remaining_spans)
            planned.append((stay, cached))
        pending = [
            (
                stay,
                cached,
                self._executor.submit_spans(self._model, stay, cached.remaining_spans, self._meter),
            )
            for stay, cached in planned
        ]
        planned.clear()
        while pending:
            yield from self._finish_stay(*pending.pop(0))

    def _finish_stay(
        self, stay: Stay[PlannedFile], cached: CachedScores, table_getters: Sequence[Callable[[], ScoreTable]]
    ) -> Iterator[Outcome]:
        try:
            for file in stay.files:
                _ = file.identity  # read the samples while the workers score
            table = concatenate_tables([cached.table, *(get_table() for get_table in table_getters)])
        except (UserError, OSError) as error:
            yield from self._retry_without_unreadable(_list_requested_files(stay), error)
            return
        has_new_scores = bool(cached.remaining_spans)
        yield from write_stay(stay, table, cached.archived_indices, self._model, self._store, has_new_scores)

    def _retry_without_unreadable(
        self, files: Sequence[AvailableFile], error: Exception
    ) -> Iterator[Outcome]:
        """Report the files of a failed stay that cannot be read to their end, and detect the others again."""
        readable = []
        for file in files:
            try:
                hash_recording(file.header)
                readable.append(replace(file, previous_results=[], replaced_results=[]))
            except (UserError, OSError) as file_error:
                yield Outcome(file.header.path, error=format_error(file_error))
        if len(readable) < len(files):
            yield from self._detect_files(readable)
        else:
            yield from (
                Outcome(file.header.path, error=f"{file.header.path}: {format_error(error)}")
                for file in files
            )


def _list_requested_files(stay: Stay[PlannedFile]) -> list[AvailableFile]:
    return [file for file in stay.files if isinstance(file, AvailableFile) and file.is_requested]
