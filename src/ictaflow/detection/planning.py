"""Groups the recordings of a `detect` call and the stored results into stays, and reserves their output names.

A stay holds the given recordings, those that earlier calls detected, and archived ones, of which only the
result is left. So its timeline is the same however its files were given, renamed or archived.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ictaflow.detection.planned_files import (
    ArchivedFile,
    AvailableFile,
    PlannedFile,
    SourcePaths,
    collect_matched_results,
    find_source_paths,
    match_results,
    open_unrequested_files,
)
from ictaflow.detection.result_store import ResultStore, StoredResult
from ictaflow.errors import UserError, format_error
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_grouping import (
    compute_gaps,
    explain_separation,
    find_overlaps,
    find_stays,
    is_consecutive,
)
from ictaflow.preprocessing.stay_signal import StaySignal


def plan_stays(
    requested: Sequence[AvailableFile], store: ResultStore, allows_name_reuse: bool = False
) -> list[Stay[PlannedFile]]:
    """Return the stays of the `requested` files and of renamed ones, with each file's fields set.

    A file whose name has an archived recording's result gets a `write_error`, unless it continues that
    recording's stay or `allows_name_reuse` is set. That result is then renamed.
    """
    source_paths = find_source_paths(store.list_current_results(), requested, store)
    match_results(requested, source_paths, store)
    related = _select_related_results(requested, source_paths)
    unrequested = open_unrequested_files(related, requested, source_paths)
    available = [*requested, *(file for file in unrequested if isinstance(file, AvailableFile))]
    archived = {file.previous_result: file for file in unrequested if isinstance(file, ArchivedFile)}
    by_header = {file.header: file for file in available}
    groups: list[list[PlannedFile]] = [[by_header[h] for h in stay.files] for stay in find_stays(by_header)]
    group_by_file = {file: group for group in groups for file in group}
    _attach_archived_files(group_by_file, available, archived.values(), source_paths, store)
    groups = list({id(group): group for group in group_by_file.values()}.values())
    notes = explain_separation([[file.header for file in group if file.header] for group in groups])
    matched = collect_matched_results(available)
    by_scores_path = {result.scores_path: result for result in source_paths}
    for file in available:
        file.separation_note = notes.get(file.header.path)
        existing = file.overwritable_result = by_scores_path.get(store.get_paths(file.name).scores)
        try:
            _check_output_paths(file, store)
            if existing and existing not in matched and (existing in archived or not existing.record.error):
                path = source_paths[existing]
                is_elsewhere = path is not None and path != file.source_path and path.exists()
                is_predecessor = archived.get(existing) in group_by_file[file]
                if not (is_predecessor or existing.record.error or (allows_name_reuse and not is_elsewhere)):
                    raise store.make_name_conflict_error(file.name, file.header.path)
                displaced = archived.get(existing, ArchivedFile(existing))
                displaced.previous_result = store.rename_result_uniquely(existing)
        except (UserError, OSError) as error:
            file.write_error = format_error(error)
    return [
        Stay(group, compute_gaps([file.clock_interval for file in group]))
        for group in groups
        if any(
            file.is_requested or (file.previous_result and file.previous_result.name != file.name)
            for file in group
        )
    ]


def open_stay_signal(stay: Stay[PlannedFile]) -> StaySignal:
    """Return the stay's signal, in which archived files have no channels."""
    return StaySignal.from_headers(stay, [file.header for file in stay.files])


def _select_related_results(
    requested: Sequence[AvailableFile], source_paths: SourcePaths
) -> list[StoredResult]:
    """Return the unmatched results that can share a stay with a requested file."""
    matched = collect_matched_results(requested)
    dated = [file for file in requested if file.start]
    has_identified_patient = any(file.header.patient.is_identified for file in dated)
    directories = {file.source_path.parent for file in dated}
    stay_keys = {result.record.stay for file in dated for result in file.previous_results}
    return [
        result
        for result, path in source_paths.items()
        if result.record.start and result not in matched
        if has_identified_patient or result.record.stay in stay_keys or (path and path.parent in directories)
    ]


def _attach_archived_files(
    group_by_file: dict[PlannedFile, list[PlannedFile]],
    available: Sequence[AvailableFile],
    archived: Iterable[ArchivedFile],
    source_paths: SourcePaths,
    store: ResultStore,
) -> None:
    """Merge archived files into the groups of their earlier stays, and of the new files that continue them."""
    linked_by_stay, by_patient, by_directory = defaultdict(list), defaultdict(list), defaultdict(list)
    for file in available:
        if file.previous_result:
            linked_by_stay[file.previous_result.record.stay].append(file)
        if file.start:
            by_directory[file.source_path.parent].append(file)
        if file.start and file.header.patient.is_identified:
            by_patient[file.header.patient.checksum].append(file)
    archived_by_stay = defaultdict(list)
    for old in archived:
        result, path = old.previous_result, source_paths[old.previous_result]
        checksum = store.get_patient_checksum(result)
        same_patient = by_patient[checksum] if checksum else []
        archived_by_stay[result.record.stay].append(old)
        for file in same_patient or (by_directory[path.parent] if path else []):
            earlier, later = sorted([file.clock_interval, old.clock_interval])
            may_join = not file.previous_result and checksum in (None, file.header.patient.checksum)
            if may_join and is_consecutive(earlier, later, bool(same_patient)):
                linked_by_stay[result.record.stay].append(file)
    for stay_key, files in archived_by_stay.items():
        linked = {file for link in linked_by_stay[stay_key] for file in group_by_file[link]}
        merged: list[PlannedFile] = sorted([*files, *linked], key=lambda file: file.clock_interval)
        is_one_patient = len({file.header.patient.description_hash for file in merged if file.header}) == 1
        if is_one_patient and merged[0].start and not find_overlaps([file.clock_interval for file in merged]):
            group_by_file |= dict.fromkeys(merged, merged)


def _check_output_paths(file: AvailableFile, store: ResultStore) -> None:
    """Raise UserError if the outputs of `file` would replace a user's files or BIDS annotations."""
    events_path = store.get_paths(file.name).events
    if file.source_path.stem.endswith("_eeg") and events_path.parent.resolve() == file.source_path.parent:
        raise UserError(f"{events_path}: the reference annotations belong there; choose another --out")
    store.check_overwrite_allowed(file.name)
