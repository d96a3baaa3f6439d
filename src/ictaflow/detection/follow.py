"""`detect --follow`: scores recordings once, as they are written, and prints each event once."""

import json
import math
import threading
import time
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from ictaflow.detection import watcher
from ictaflow.detection.overview import write_overview
from ictaflow.detection.planned_files import AvailableFile, PlannedFile
from ictaflow.detection.planning import open_stay_signal, plan_stays
from ictaflow.detection.printed_events import PrintedEvents
from ictaflow.detection.result_store import ResultStore
from ictaflow.detection.score_cache import load_cached_scores
from ictaflow.detection.stay_writer import Outcome, write_stay
from ictaflow.detectors.scoring import ScoreTable, concatenate_tables
from ictaflow.errors import UserError, format_error
from ictaflow.inference.events import Event
from ictaflow.inference.model import Model
from ictaflow.inference.online import OnlineEventDetector
from ictaflow.preprocessing.signal import RATE_HZ
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_grouping import MAX_IDENTIFIED_PATIENT_GAP_S
from ictaflow.progress import log

_POLL_INTERVAL_S = 0.5
_WRITE_INTERVAL_S = 300  # results are also written when an event starts or ends, and for each new file


def follow_recordings(
    model: Model,
    paths: Sequence[Path],
    output_directory: Path,
    edf_annotations: bool,
    emit_line: Callable[[str], None],
    stop: threading.Event,
) -> None:
    """Pass a line of JSON for each event to `emit_line` until `stop` is set, and keep the outputs current."""
    follower = LiveDetector(model, paths, output_directory, emit_line, edf_annotations)
    log.info("Following %s; Ctrl-C ends it.", ", ".join(map(str, paths)))
    while not stop.is_set():
        follower.poll()
        stop.wait(_POLL_INTERVAL_S)
    follower.close()


class _LiveStay:
    """A stay with its scores so far."""

    def __init__(self, stay: Stay[PlannedFile]) -> None:
        self.stay = stay
        self.detector: OnlineEventDetector | None = None  # None until it is scored, and once it is long idle
        self.old_tables: list[ScoreTable] = []
        self.scored_archived_indices: frozenset[int] = frozenset()
        self.has_new_samples = True
        self.has_unwritten_changes = True
        self.is_growing = False
        self.is_blind = False
        self.written_at = -math.inf
        self.written_until_s = 0.0  # the end of the scores at the last write
        self.written_event_end_s = -math.inf
        self.retry_at = math.inf  # after a read error

    def start_detector(self, model: Model, store: ResultStore) -> OnlineEventDetector:
        cached = load_cached_scores(self.stay, model, store.directory)
        self.old_tables, self.scored_archived_indices = [], cached.archived_indices
        self.written_until_s = 0
        is_resampled = any(file.header.rates_hz != (RATE_HZ,) for file in self.stay.files if file.header)
        self.detector = OnlineEventDetector(
            model.extractor, is_resampled, cached.table, self.old_tables.append
        )
        return self.detector

    def continue_with(self, stay: Stay[PlannedFile]) -> bool:
        """Adopt `stay`, if it is this one with more time at its end, whatever was renamed or archived."""
        old_files = self.stay.files
        earlier_count = len(old_files) - 1
        if (stay.offsets_s[: earlier_count + 1], stay.durations_s[:earlier_count]) != (
            self.stay.offsets_s,
            self.stay.durations_s[:earlier_count],
        ):
            return False
        for old, new in zip(old_files, stay.files, strict=False):
            is_same = (
                old.previous_result
                and new.previous_result
                and old.previous_result.record.identity == new.previous_result.record.identity
            )
            if not is_same or (
                new.header and (not old.header or old.header.decoding_hash != new.header.decoding_hash)
            ):
                return False
        newly_archived = {i for i, old in enumerate(old_files) if old.header and not stay.files[i].header}
        if any(stay.durations_s[index] != self.stay.durations_s[index] for index in newly_archived):
            return False
        self.scored_archived_indices |= newly_archived
        self.has_new_samples |= stay.durations_s != self.stay.durations_s
        if [(f.name, f.header is None) for f in old_files] != [
            (f.name, f.header is None) for f in stay.files
        ]:
            self.has_unwritten_changes, self.written_at = True, -math.inf
            self.has_new_samples |= self.detector is None
        self.stay = stay
        return True


class LiveDetector:
    def __init__(
        self,
        model: Model,
        paths: Sequence[Path],
        output_directory: Path,
        emit_line: Callable[[str], None],
        edf_annotations: bool = False,
    ) -> None:
        self._model = model
        self._paths = paths
        self._emit_line = emit_line
        self._store = ResultStore(output_directory, edf_annotations)
        self._watcher = watcher.DirectoryWatcher(model, paths, self._store)
        self._printed = PrintedEvents(output_directory)
        self._files: dict[Path, AvailableFile] = {}  # as the watcher last gave them
        self._stays: list[_LiveStay] = []
        self._needs_plan = False
        self._is_overview_stale = False
        self._errors: dict[Path, str | None] = {}
        self._logged_messages: set[tuple[Path, str]] = set()
        self._overview_thread = ThreadPoolExecutor(1)  # so that a long stay's summary delays no event
        self._overview: Future[None] | None = None

    def poll(self, is_last: bool = False) -> None:
        """Score what has been recorded since the last call, print its events, and write the outputs if due."""
        self._update_stays()
        for live in self._stays:
            try:
                self._advance_stay(live, is_last)
            except BrokenPipeError:
                raise  # nobody reads the events any longer
            except (UserError, OSError) as error:
                self._log_once(live.stay.files[-1].name, f"error: {format_error(error)}")
                live.detector, live.has_new_samples, live.is_growing = None, False, False
                live.retry_at = time.monotonic() + watcher.IDLE_TIMEOUT_S
        errors = self._errors | self._watcher.errors
        if self._is_overview_stale or errors != self._errors:
            self._errors, self._is_overview_stale = errors, False
            if self._overview and not self._overview.cancel() and self._overview.done():
                self._overview.result()
            self._overview = self._overview_thread.submit(self._write_overview, dict(errors))

    def close(self) -> None:
        self.poll(is_last=True)
        self._overview_thread.shutdown()
        if self._overview:
            self._overview.result()

    def _update_stays(self) -> None:
        self._watcher.refresh()
        previous_files, self._files = self._files, self._watcher.files
        changed = {path: file for path, file in self._files.items() if file is not previous_files.get(path)}
        # Planning reads all samples of a changed file, so it is skipped while stays only grow at their ends.
        for live in self._stays:
            *earlier, last = live.stay.files
            file = changed.get(last.header.path) if last.header else None
            if (
                file
                and isinstance(last, AvailableFile)
                and self._watcher.watched[file.header.path].has_only_grown
            ):
                del changed[file.header.path]
                if file.header.duration_s > last.header.duration_s:
                    live.stay = Stay(
                        [*earlier, replace(last, header=file.header, notes=file.notes)], live.stay.gaps_s
                    )
                    live.has_new_samples = True
        if changed or previous_files.keys() - self._files.keys() or self._needs_plan:
            for live in self._stays:
                self._write_before_replacement(live, changed)
            self._plan_stays()

    def _write_before_replacement(self, live: _LiveStay, changed: Container[Path]) -> None:
        """Write the unwritten scores of a stay whose last file has gone or changed, without reading that file."""
        last = live.stay.files[-1]
        if not (isinstance(last, AvailableFile) and last.previous_result and live.has_unwritten_changes):
            return
        if last.header.path in changed or last.header.path not in self._files:
            record = last.previous_result.record
            last.identity, last.hashed_s = record.identity, record.hashed_s
            with suppress(UserError, OSError):
                self._write_stay(live, is_growing=True)

    def _plan_stays(self) -> None:
        self._needs_plan = False
        by_stay_key = {
            live.stay.files[0].previous_result.record.stay: live
            for live in self._stays
            if live.stay.files[0].previous_result
        }
        files = []
        for file in self._files.values():
            try:
                files.append(replace(file, previous_results=[], replaced_results=[]))
            except OSError:
                self._needs_plan = True  # it was renamed since its header was read
        self._stays = []
        for stay in plan_stays(files, self._store, allows_name_reuse=True):
            first_result = stay.files[0].previous_result
            live = by_stay_key.pop(first_result.record.stay, None) if first_result else None
            self._stays.append(live if live and live.continue_with(stay) else _LiveStay(stay))
        self._printed.follow_renames(files)

    def _advance_stay(self, live: _LiveStay, is_last: bool) -> None:
        """Print the stay's new events, and write its results if that is due."""
        available = [file for file in live.stay.files if isinstance(file, AvailableFile)]
        idle_s = min(
            (self._watcher.watched[f.header.path].idle_s for f in available if f.is_requested),
            default=math.inf,
        )
        is_idle = idle_s > watcher.IDLE_TIMEOUT_S
        has_ended = live.is_growing and (is_idle or is_last)
        events = []
        is_retry_due = live.retry_at < (math.inf if is_last else time.monotonic())
        if live.has_new_samples or has_ended or is_retry_due:
            live.retry_at = math.inf
            detector = live.detector or live.start_detector(self._model, self._store)
            events = detector.detect_new_events(open_stay_signal(live.stay), is_final=is_idle or is_last)
            live.has_new_samples, live.has_unwritten_changes, live.is_growing = False, True, not is_idle
            if live.is_blind != detector.is_blind(live.stay.segments[-1].start_s):
                live.is_blind = not live.is_blind
                state = "cannot be analysed now" if live.is_blind else "is analysed again"
                log.warning("%s: the signal %s", available[-1].header.path, state)
        for event in events:
            if not self._printed.contains_event(live.stay, event):
                self._emit_line(json.dumps(_describe_event(live.stay, event)))
                self._printed.add_event(live.stay, event)
        if has_ended and is_idle:
            log.warning("%s: no longer growing", available[-1].header.path)
            self._needs_plan = True  # it may have grown up to a later file
        if not (live.detector and live.has_unwritten_changes):
            return
        has_event_ended = (
            live.detector.emitted_until_s > live.written_event_end_s and not live.detector.is_in_event
        )
        is_overdue = time.monotonic() - live.written_at > _WRITE_INTERVAL_S
        if events or has_event_ended or has_ended or is_last or is_overdue:
            self._write_stay(live, live.is_growing and not is_last)
            if idle_s > MAX_IDENTIFIED_PATIENT_GAP_S:  # free its memory; the cache has its scores
                live.detector, live.old_tables = None, []

    def _write_stay(self, live: _LiveStay, is_growing: bool) -> None:
        if not live.detector:
            return
        table = concatenate_tables([*live.old_tables, live.detector.table])
        outcomes = write_stay(
            live.stay,
            table,
            live.scored_archived_indices,
            self._model,
            self._store,
            written_until_s=live.written_until_s,
        )
        for outcome in outcomes:
            self._report_outcome(outcome, is_growing)
        live.has_unwritten_changes, live.written_at = False, time.monotonic()
        live.written_until_s = float(table["end_s"].max(initial=0))
        live.written_event_end_s = -math.inf if live.detector.is_in_event else live.detector.emitted_until_s
        self._is_overview_stale = True

    def _report_outcome(self, outcome: Outcome, is_growing: bool) -> None:
        self._errors[outcome.recording] = outcome.error
        has_just_begun = is_growing and 0 < outcome.unanalysed_s < watcher.IDLE_TIMEOUT_S
        if outcome.error and not has_just_begun:
            self._log_once(outcome.recording, f"error: {outcome.error}")
        for note in outcome.notes:
            self._log_once(outcome.recording, f"note: {outcome.recording}: {note}")

    def _write_overview(self, errors: dict[Path, str | None]) -> None:
        try:
            write_overview(self._store.directory, errors, self._paths)
        except (UserError, OSError) as error:
            self._log_once(self._store.directory, f"error: {format_error(error)}")

    def _log_once(self, path: Path, message: str) -> None:
        """Log `message`, unless it differs from an earlier one for `path` only in its numbers."""
        key = path, "".join(character for character in message if not character.isdigit())
        if key not in self._logged_messages:
            log.warning("%s", message)
            self._logged_messages.add(key)


def _describe_event(stay: Stay[PlannedFile], event: Event) -> dict[str, Any]:
    index, onset_s = stay.locate_time(event.onset_s)
    file = stay.files[index]
    start = file.clock_interval[0] if file.start else None
    return {
        "file": file.name.as_posix(),
        "onset_s": round(onset_s, 2),
        "duration_s": round(event.offset_s - event.onset_s, 2),
        "start": start and (start + timedelta(seconds=onset_s)).isoformat(timespec="seconds"),
        "confidence": round(event.confidence, 4),
        "channels": event.channels,
        "age_s": round(stay.duration_s - event.onset_s, 2),
    }
