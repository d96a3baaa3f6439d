"""`events.csv` and `summary.html`, which cover all current results in an output directory."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ictaflow.detection.result_store import ResultStore, resolve_directory
from ictaflow.detection.stay_results import StayResult, get_event_fields, group_results
from ictaflow.detection.summary import render_summary
from ictaflow.errors import UserError
from ictaflow.files import encode_utf8, format_table, read_json
from ictaflow.inference.coverage import format_lost_electrodes
from ictaflow.inference.events import Event
from ictaflow.locks import acquire_lock
from ictaflow.preprocessing.stay import JoinedEvent

EVENTS_NAME = "events.csv"
SUMMARY_NAME = "summary.html"
_COLUMNS = (
    *("file", "onset_s", "duration_s", "start", "end", "confidence", "channels", "ends_in_file", "stay"),
    *("threshold", "file_unanalysed_s", "file_lost_electrodes", "file_unused_signals"),
)


def write_overview(directory: Path, errors: Mapping[Path, str | None], input_paths: Sequence[Path]) -> None:
    """Write both files. `errors` has each recording of this call with its error message or None.

    Raise UserError, after writing the other file, if one of them is a user's or was edited.
    """
    if not directory.is_dir():
        return
    with acquire_lock(directory / ".overview.lock"):
        store = ResultStore(directory)
        events_path, summary_path = directory / EVENTS_NAME, directory / SUMMARY_NAME
        known_hashes, failures = _read_release_0_4_ledger(directory)
        failures = store.ledger.get_attributes(summary_path).get("failures", failures) | {
            str(resolve_directory(path)): message and _strip_directories(message, [*input_paths, directory])
            for path, message in errors.items()
        }
        failures = {
            path: message for path, message in sorted(failures.items()) if message and Path(path).is_file()
        }
        results = store.list_current_results()
        if not results and not store.ledger.is_owned(summary_path, known_hashes):
            return
        store.ledger.set_attributes(summary_path, failures=failures)
        # A recording's own result reports that too little of it was analysed.
        reported = {str(store.get_source_path(result)) for result in results if result.record.error}
        stays = group_results(results)
        messages = [message for path, message in failures.items() if path not in reported]
        contents = {summary_path: render_summary(stays, messages)}
        if any(stay.analysed for stay in stays):  # a table without rows would say that there was no seizure
            rows = [_build_event_row(stay, event) for stay in stays for event in stay.events]
            contents[events_path] = format_table(_COLUMNS, rows, ",")
        else:
            store.ledger.remove_file(events_path, known_hashes)
        refusals = []
        for path, text in contents.items():
            try:
                store.ledger.write_file(path, encode_utf8(text), known_hashes)
            except UserError as error:
                refusals.append(f"{error}. It does not show this run")
    if refusals:
        raise UserError("\n".join(refusals))


def _read_release_0_4_ledger(directory: Path) -> tuple[list[str], dict[str, str]]:
    """Return the hashes of the overview that release 0.4.0 wrote, and its failures by absolute path."""
    path = directory / ".overview.json"
    ledger = read_json(path) if path.exists() else {"written": [], "failures": {}}
    failures = {file: _strip_directories(text, [Path(file)]) for file, text in ledger["failures"].items()}
    return ledger["written"], failures


def _strip_directories(message: str, paths: Sequence[Path]) -> str:
    """Return `message` with each path made relative to `paths`, since the directories above can name a person."""
    roots = {path if path.is_dir() else path.parent for path in paths}
    forms = {form for root in roots for form in (root, root.absolute(), root.resolve())}
    prefixes = sorted(
        {f"{parent}{os.sep}" for form in forms for parent in (form, *form.parents) if parent.name}
    )
    return re.sub("|".join(rf"(?<!\w){re.escape(prefix)}" for prefix in reversed(prefixes)), "", message)


def _build_event_row(stay: StayResult, event: JoinedEvent[Event]) -> dict[str, Any]:
    values = get_event_fields(stay, event)
    record = values["first_result"].record
    start = stay.get_clock_time(event.onset_s)
    return {
        "file": values["first_result"].name.as_posix(),
        "onset_s": round(values["onset_s"], 2),
        "duration_s": round(values["duration_s"], 2),
        "start": start and start.isoformat(timespec="seconds"),
        "end": values["end"] and values["end"].isoformat(timespec="seconds"),
        "confidence": round(values["confidence"], 4),
        "channels": " ".join(values["channels"]),
        "ends_in_file": values["last_result"].name.as_posix(),
        "stay": stay.files[0].name.as_posix(),
        "threshold": record.threshold,
        "file_unanalysed_s": round(record.coverage.unanalysed_s, 2),
        "file_lost_electrodes": format_lost_electrodes(record.lost_s),
        "file_unused_signals": ", ".join(record.unused),
    }
