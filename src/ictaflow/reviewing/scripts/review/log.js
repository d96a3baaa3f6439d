// The review: an ordered, append-only log of actions, and the state that replaying it gives.
// docs/review.md describes the entries. Merging logs is commutative.
import { mergeIntervals } from "#intervals";
import { identities } from "#study";

const entries = new Map();
const idsFromThisTab = new Set();
const listeners = [];
const tabId = crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
let reviewer = "";
let cachedState = null;

// Each recording's { file, duration_s, read_s } by identity. These are stored outside the log.
export const metadataByIdentity = new Map();

// `listener` receives the new entries, and the identities whose metadata changed.
export function addLogListener(listener) {
  listeners.push(listener);
}

export function setReviewer(name) {
  reviewer = name;
}

export function getReviewer() {
  return reviewer;
}

export function getEntries() {
  return [...entries.keys()].sort().map((id) => entries.get(id));
}

export function getMetadata(identity) {
  return metadataByIdentity.get(identity) ?? { read_s: [] };
}

// Adds a review's entries and metadata, and returns the entries that were new.
export function mergeReview({ actions = [], recordings = {} }) {
  const added = actions.filter((entry) => !entries.has(entry.id));
  for (const entry of added) entries.set(entry.id, entry);
  if (added.length) cachedState = null;
  const changed = Object.keys(recordings).filter((identity) => mergeMetadata(identity, recordings[identity]));
  if (added.length || changed.length) for (const listener of listeners) listener(added, changed);
  return added;
}

// Returns whether `read_s` changed.
function mergeMetadata(identity, { file, duration_s, read_s = [] }) {
  const previous = getMetadata(identity);
  const merged_s = mergeIntervals([...previous.read_s, ...read_s]);
  metadataByIdentity.set(identity, { ...(file && { file, duration_s }), ...previous, read_s: merged_s });
  return String(merged_s) !== String(previous.read_s);
}

export function appendEntry(action, change) {
  // An id starts with the time in milliseconds, raised if necessary to sort after every existing entry.
  const timestamp = Math.max(Date.now(), parseInt(getEntries().at(-1)?.id ?? "0", 10) + 1);
  const id = `${String(timestamp).padStart(14, "0")}-${tabId}`;
  idsFromThisTab.add(id);
  mergeReview({ actions: [{ id, at: new Date().toISOString(), by: reviewer, action, ...change }] });
}

// Returns { activeEntries, decisions, recordings, history }, the same object until the log grows. `history` has,
// by identity, every version of every decision, undone or not, with its entry's `by` and `labels`.
export function getState() {
  return (cachedState ??= replayLog());
}

function replayLog() {
  const activeEntries = new Map();
  const history = new Map();
  for (const entry of getEntries()) {
    for (const decision of Object.values(entry.decisions ?? {}).filter(Boolean)) {
      const version = { ...decision, by: entry.by, labels: entry.labels ?? [] };
      const parts = [...decision.parts, ...decision.proposed];
      for (const identity of new Set(parts.map((part) => part.recording))) {
        if (!history.has(identity)) history.set(identity, []);
        history.get(identity).push(version);
      }
    }
    const target = resolveTarget(entry);
    activeEntries.delete(target.id);
    if (entry.action !== "undo") activeEntries.set(target.id, target);
  }
  const decisions = new Map();
  const recordings = new Map();
  for (const { by, at, ...change } of activeEntries.values()) {
    for (const [id, decision] of Object.entries(change.decisions ?? {})) {
      if (decision) decisions.set(id, { ...decision, by, at });
      else decisions.delete(id);
    }
    for (const [identity, attributes] of Object.entries(change.recordings ?? {})) {
      recordings.set(identity, { ...recordings.get(identity), ...attributes });
    }
  }
  return { activeEntries, decisions, recordings, history };
}

// Returns the entry that an undo or a redo refers to. Any other entry is its own target.
export function resolveTarget(entry) {
  return entries.get(entry.of) ?? entry;
}

// Returns whether an entry concerns a recording on this page. A decision's id starts with an identity.
export function isInStudy({ decisions = {}, recordings = {} }) {
  const parts = Object.values(decisions).flatMap((decision) => decision?.parts ?? []);
  return [
    ...Object.keys(recordings),
    ...Object.keys(decisions).map((id) => id.split("/")[0]),
    ...parts.map((part) => part.recording),
  ].some((identity) => identities.has(identity));
}

// Undo and redo skip other reviewers' entries, and entries on recordings outside this page.
function isUndoable(entry) {
  const isByCurrentReviewer = idsFromThisTab.has(entry.id) || !entry.by || entry.by === reviewer;
  return isByCurrentReviewer && isInStudy(resolveTarget(entry));
}

export function findUndoTarget() {
  return [...getState().activeEntries.values()].findLast(isUndoable);
}

export function findRedoTarget() {
  const undoable = getEntries().filter(isUndoable);
  const sinceLastEdit = undoable.slice(undoable.findLastIndex((entry) => !entry.of) + 1);
  const undo = sinceLastEdit.findLast(
    ({ action, of }) => action === "undo" && !getState().activeEntries.has(of),
  );
  return undo && entries.get(undo.of);
}

// Returns the `localEntries` that change a decision or a recording which one of `remoteEntries` also changes.
export function findConflicts(localEntries, remoteEntries) {
  const getChangedKeys = ({ decisions, recordings }) => Object.keys({ ...decisions, ...recordings });
  const remoteKeys = new Set(remoteEntries.map(resolveTarget).flatMap(getChangedKeys));
  return localEntries.filter(
    (entry) => !entry.of && getChangedKeys(entry).some((key) => remoteKeys.has(key)),
  );
}
