// seizures.csv: the exported rows of every file in the directory.
import { getStayEvents, isLowScore, needsDecision } from "#review/events";
import { buildDecisionRows, COMMENT_SEPARATOR, getOriginalLabels, getUntouchedLabels } from "#review/labels";
import { hasOverlap, isExported, isSameTime, isSuperseded } from "#review/labels";
import { getMetadata, getReviewer, getState } from "#review/log";
import { filterParts, findPartRecording, stays, study } from "#study";

const COLUMNS = ["file", "person", "onset_s", "offset_s", "type", "comment", "reviewer"];
const UNDECIDED_TYPE = "review unfinished";
const DURATION_TOLERANCE_S = 1;

export function getPerson(recording) {
  return getState().recordings.get(recording.identity)?.person || recording.person;
}

function hasGrownSince(recording, duration_s) {
  return recording.duration_s > duration_s + DURATION_TOLERANCE_S;
}

export function isManuallyRead(recording) {
  const { read_by_eye, read_until_s = Infinity } = getState().recordings.get(recording.identity) ?? {};
  return read_by_eye === true && !hasGrownSince(recording, read_until_s);
}

// Returns { file, person, seizures, otherRows, exclusionReason } for every file; if it is displayed, also
// { recording, undecided, covered }. `exclusionReason` is why the file is unlabelled, and `covered` are the
// accepted events that get no row because they overlap a label.
export function buildExportPlan(replaceLabels) {
  const displayed = stays.flatMap((stay) => {
    const events = getStayEvents(stay);
    return stay.recordings.map((recording) => planRecording(stay, recording, events, replaceLabels));
  });
  const omitted = study.omitted.map(({ file, person, labels, other_rows, cause }) => ({
    file,
    person,
    seizures: labels ?? [],
    otherRows: other_rows,
    exclusionReason: labels ? null : cause,
  }));
  return [...displayed, ...omitted];
}

function planRecording(stay, recording, stayEvents, replaceLabels) {
  const events = stayEvents.filter(
    ({ parts, proposed }) => filterParts([...parts, ...proposed], recording).length,
  );
  const undecided = events.filter(
    (event) => needsDecision(event) && filterParts(event.parts, recording).length,
  );
  const accepted = events.filter(({ verdict }) => verdict === "accepted");
  const decisionRows = accepted
    .filter(({ origin }) => origin !== "label")
    .flatMap((event) => buildSignedRows(stay, recording, event));
  let unfinished = null;
  if (undecided.length) unfinished = "undecided events";
  else if (!recording.is_analysed && !accepted.length && !isManuallyRead(recording))
    unfinished = "not analysed";

  const untouched = replaceLabels && !unfinished ? [] : getUntouchedLabels(stay, recording);
  const acceptedLabels = accepted
    .filter(({ origin }) => origin === "label")
    .flatMap((event) => buildLabelRows(stay, recording, event))
    .filter((row) => !isSuperseded(recording, row, untouched));
  const labels = [...untouched, ...acceptedLabels];
  const exported = (recording.labels ?? []).filter((label) => isExported(stay, recording, label));
  // A seizure that was exported and is undecided again must not become background.
  const reopened = exported.filter((label) =>
    undecided.some(({ parts }) => filterParts(parts, recording).some((part) => hasOverlap(part, label))),
  );
  const covered = decisionRows.filter((row) => labels.some((label) => hasOverlap(row, label)));
  const added = mergeOverlappingRows(decisionRows.filter((row) => !covered.includes(row))).map((row) => ({
    ...row,
    cells: exported.find((label) => hasOverlap(row, label))?.cells,
  }));
  const seizures = [...labels, ...added];
  seizures.push(...reopened.filter((label) => !seizures.some((row) => hasOverlap(row, label))));

  const hasExistingLabels =
    labels.length > 0 ||
    recording.other_rows.some(({ onset_s }) => onset_s !== null) ||
    (!seizures.length && isStillSeizureFree(recording, undecided));
  const exclusionReason = hasExistingLabels ? null : unfinished;
  // The `unlabelled` row keeps the reviewer, so that it can be restored as the seizure-free row later.
  const suspendedRows = recording.other_rows.map((row) => ({
    ...row,
    reviewer: resolveReviewer(row.reviewer),
  }));
  return {
    file: recording.file,
    person: getPerson(recording),
    seizures: exclusionReason ? [] : seizures,
    otherRows: exclusionReason ? suspendedRows : buildOtherRows(recording, events, seizures),
    exclusionReason,
    recording,
    undecided,
    covered,
  };
}

// A reviewer's seizure-free row says that all events were rejected, so a new undecided event invalidates it.
function isStillSeizureFree(recording, undecided) {
  const isSigned = recording.other_rows.some(({ reviewer }) => reviewer);
  const hasGrown = hasGrownSince(recording, getMetadata(recording.identity).duration_s ?? Infinity);
  return recording.labels?.length === 0 && !hasGrown && !(isSigned && undecided.length);
}

function resolveReviewer(name) {
  return name || getReviewer() || "unnamed";
}

function buildSignedRows(stay, recording, event) {
  return buildDecisionRows(stay, recording, { ...event, by: resolveReviewer(event.by) });
}

// Returns an accepted label's rows in one recording: the original ones, unless it was edited.
function buildLabelRows(stay, recording, event) {
  const getOriginals = (part) => getOriginalLabels(stay, findPartRecording(stay, part), part);
  const originals = filterParts(event.proposed, recording).flatMap(getOriginals);
  // A label that spans several files is shown with one part's type and comment.
  const hasOriginalText = event.proposed
    .filter((part) => findPartRecording(stay, part))
    .flatMap(getOriginals)
    .some(({ type, comment }) => (type || "sz") === event.type && comment === event.comment);
  const [part] = filterParts(event.parts, recording);
  if (part && hasOriginalText && originals.length && originals.every((label) => isSameTime(label, part))) {
    return originals;
  }
  return buildSignedRows(stay, recording, event).map((row) => ({ ...row, cells: originals[0]?.cells }));
}

function mergeOverlappingRows(rows) {
  const merged = [];
  for (const row of rows.toSorted(compareOnsets)) {
    const last = merged.at(-1);
    if (last && hasOverlap(last, row)) {
      last.offset_s = Math.max(last.offset_s, row.offset_s);
      if (last.type === "sz") last.type = row.type;
      last.comment = [...new Set([last.comment, row.comment])].filter(Boolean).join(COMMENT_SEPARATOR);
    } else merged.push({ ...row });
  }
  return merged;
}

// Returns the rows that are not seizures. A reviewer's name in a file's rows tells `check` and `adapt` that
// its annotations and detections were reviewed, so a rejection adds a signed row if there is none.
function buildOtherRows(recording, events, seizures) {
  const rows = recording.other_rows.flatMap((row) => {
    if (row.type || !seizures.length) return [row];
    return row.comment ? [{ ...row, type: "bckg" }] : []; // no longer seizure-free, but the comment is kept
  });
  const isFinished = !events.some(needsDecision);
  const rejected = events.findLast(
    (event) =>
      event.verdict === "rejected" && (event.origin === "label" || (isFinished && !isLowScore(event))),
  );
  const allRows = [...seizures, ...rows];
  if (allRows.some(({ reviewer }) => reviewer)) return rows;
  if (!rejected && (allRows.length || recording.labels?.length === 0)) return rows;
  return [...rows, { type: allRows.length ? "bckg" : "", reviewer: resolveReviewer(rejected?.by) }];
}

function compareOnsets(first, second) {
  return (first.onset_s ?? Number.MAX_VALUE) - (second.onset_s ?? Number.MAX_VALUE);
}

function getFileRows({ seizures, otherRows, exclusionReason, undecided = [] }) {
  if (exclusionReason) return [{ comment: exclusionReason, ...otherRows[0], type: "unlabelled" }];
  const rows = [...seizures, ...otherRows].sort(compareOnsets);
  // Without this row, a reviewer's name would tell `adapt` that the undecided events were rejected.
  if (undecided.length && rows.some(({ reviewer }) => reviewer)) rows.push({ type: UNDECIDED_TYPE });
  return rows.length ? rows : [{}];
}

export function formatTable(plan) {
  const rows = plan
    .toSorted((a, b) => (a.file < b.file ? -1 : 1))
    .flatMap((filePlan) =>
      getFileRows(filePlan).map((row) => ({ ...row, file: filePlan.file, person: filePlan.person })),
    );
  const headings = [...new Set(rows.flatMap(({ cells }) => Object.keys(cells ?? {})))];
  const lines = rows.map(({ file, person, onset_s, offset_s, type, comment, reviewer, cells = {} }) => {
    const customCells = headings.map((heading) => (Object.hasOwn(cells, heading) ? cells[heading] : ""));
    return [
      formatCell(file, "./"),
      formatCell(person),
      ...[onset_s, offset_s].map(formatSeconds),
      ...[type, comment, reviewer, ...customCells].map((text) => formatCell(text)),
    ];
  });
  return "\ufeff" + [[...COLUMNS, ...headings], ...lines].map((line) => line.join(",") + "\n").join("");
}

// Existing labels keep their precision. Three decimals could be mistaken for a thousands separator.
function formatSeconds(value) {
  if (!Number.isFinite(value)) return "";
  return Number(value.toFixed(2)) === value ? value.toFixed(2) : value.toFixed(6);
}

// A spreadsheet would evaluate a cell that starts like a formula, so it gets a `prefix` that ictaflow ignores.
function formatCell(text = "", prefix = "'") {
  return text && `"${(/^[=+\-@'\s]/.test(text) ? prefix + text : text).replaceAll('"', '""')}"`;
}
