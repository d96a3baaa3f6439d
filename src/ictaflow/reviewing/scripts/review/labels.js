// The existing labels: the table's seizure rows that this review did not export itself.
//
// They follow from the table and the log alone, so they are the same before and after any number of exports.
// An action stores the labels that it overlaps (its "snapshots"), since an export may remove them from the table.
import { isOverlapping } from "#intervals";
import { getState } from "#review/log";
import { createPart, filterParts, toIntervals, toParts } from "#study";

const TIME_TOLERANCE_S = 0.011;
export const COMMENT_SEPARATOR = "; ";

function isClose(first_s, second_s) {
  return Math.abs(first_s - second_s) < TIME_TOLERANCE_S;
}

export function isSameTime(first, second) {
  return isClose(first.onset_s, second.onset_s) && isClose(first.offset_s, second.offset_s);
}

export function hasOverlap(first, second) {
  return isOverlapping([first.onset_s, first.offset_s], [second.onset_s, second.offset_s]);
}

// Returns the table rows of an accepted decision in one recording.
export function buildDecisionRows(stay, recording, { parts, origin, type, comment, by }) {
  const recordingParts = filterParts(parts, recording);
  const recordedParts = toIntervals(stay, recordingParts).flatMap((interval) =>
    filterParts(toParts(stay, interval), recording),
  );
  // `check` takes a seizure inside the first second for a spreadsheet's fraction of a day, unless it starts at 0.
  return (origin === "label" ? recordingParts : recordedParts).map(({ onset_s, offset_s }) => ({
    onset_s: offset_s < 1 ? 0 : onset_s,
    offset_s,
    type,
    comment,
    reviewer: by,
  }));
}

function getHistory(recording) {
  return getState().history.get(recording.identity) ?? [];
}

// Returns whether some action has seen `label` as an existing label.
function hasSnapshot(recording, label) {
  const isEqual = (snapshot) =>
    isSameTime(snapshot, label) &&
    ["type", "comment", "reviewer"].every((key) => snapshot[key] === label[key]);
  return getHistory(recording).some(({ labels }) => filterParts(labels, recording).some(isEqual));
}

// Returns whether every cell of `label` comes from decisions that were once accepted. A row may merge several.
export function isExported(stay, recording, label) {
  if (!label.reviewer || hasSnapshot(recording, label)) return false;
  const rows = getHistory(recording)
    .filter(({ verdict, parts }) => verdict === "accepted" && parts.some((part) => hasOverlap(part, label)))
    .flatMap((decision) => buildDecisionRows(stay, recording, decision))
    .filter((row) => hasOverlap(row, label));
  const comments = rows.flatMap((row) => row.comment.split(COMMENT_SEPARATOR));
  return (
    rows.some((row) => isClose(row.onset_s, label.onset_s)) &&
    rows.some((row) => isClose(row.offset_s, label.offset_s)) &&
    rows.some((row) => row.type === label.type) &&
    rows.some((row) => !row.reviewer || row.reviewer === label.reviewer) &&
    label.comment.split(COMMENT_SEPARATOR).every((comment) => comments.includes(comment))
  );
}

let cache = { state: null, tableLabels: new Map() };

function getTableLabels(stay, recording) {
  if (cache.state !== getState()) cache = { state: getState(), tableLabels: new Map() };
  if (!cache.tableLabels.has(recording)) {
    const labels = (recording.labels ?? []).filter((label) => !isExported(stay, recording, label));
    cache.tableLabels.set(recording, labels);
  }
  return cache.tableLabels.get(recording);
}

// Returns the rows of the label that was shown as `part`, as they were before any decision on it.
export function getOriginalLabels(stay, recording, part) {
  const tableLabels = getTableLabels(stay, recording);
  const history = getHistory(recording);
  const isMatch = (label) => isSameTime(label, part);
  if (tableLabels.some(isMatch)) return tableLabels.filter(isMatch);
  const snapshots = history
    .map(({ labels }) => filterParts(labels, recording).filter(isMatch))
    .findLast((labels) => labels.length);
  if (snapshots) return snapshots;
  // Release 0.4.0 stored no snapshots, and showed overlapping rows as one label.
  const mergedRows = tableLabels.filter(
    (row) => row.onset_s >= part.onset_s && row.offset_s <= part.offset_s,
  );
  if (mergedRows.length > 1) return mergedRows;
  const { type, comment } = history.find(
    ({ origin, proposed }) => origin === "label" && proposed.some(isMatch),
  );
  return [{ ...part, type: type === "sz" ? "" : type, comment, reviewer: "", cells: {} }];
}

// Returns whether somebody else has put a label at the time of `row`, which no action has seen.
export function isSuperseded(recording, row, labels) {
  return labels.some((label) => hasOverlap(label, row) && !hasSnapshot(recording, label));
}

function getProposedLabelParts(decisions, recording) {
  const parts = decisions
    .filter(({ origin }) => origin === "label")
    .flatMap(({ proposed }) => filterParts(proposed, recording));
  return parts.filter((part, index) => parts.findIndex((other) => isSameTime(part, other)) === index);
}

// Returns the existing labels without a decision, including those that an undone decision removed from the table.
export function getUntouchedLabels(stay, recording) {
  const tableLabels = getTableLabels(stay, recording);
  const getOriginals = (decisions) =>
    getProposedLabelParts(decisions, recording).flatMap((part) => getOriginalLabels(stay, recording, part));
  const removed = getOriginals(getHistory(recording)).filter(
    (label) => !tableLabels.includes(label) && !isSuperseded(recording, label, tableLabels),
  );
  const decided = getOriginals([...getState().decisions.values()]);
  return [...tableLabels, ...removed].filter((label) => !decided.some((other) => isSameTime(label, other)));
}

// Returns the snapshots to store with an action on `parts`.
export function takeSnapshots(stay, parts) {
  return stay.recordings.flatMap((recording) => {
    const recordingParts = filterParts(parts, recording);
    return (recordingParts.length ? getUntouchedLabels(stay, recording) : [])
      .filter((label) => recordingParts.some((part) => hasOverlap(part, label)))
      .map((label) => ({ ...label, ...createPart(recording, label) }));
  });
}
