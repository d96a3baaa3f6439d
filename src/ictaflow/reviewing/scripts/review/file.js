// The stored formats: review.json (format 2), which every later release must read, and format 1, which is only read.
import { createEventId } from "#review/events";
import { getEntries, getMetadata, getState, metadataByIdentity } from "#review/log";
import { createPart, recordings } from "#study";

const FORMAT_VERSION = 2;
const VERDICTS = ["accepted", "rejected", "undecided"];

export function serializeReview() {
  const metadata = new Map(metadataByIdentity);
  for (const { identity, file, duration_s } of recordings) {
    // A recording that has grown keeps the duration from which its identity was computed.
    metadata.set(identity, { duration_s, ...getMetadata(identity), file });
  }
  for (const [identity, values] of metadata) {
    metadata.set(identity, { ...values, ...getState().recordings.get(identity) });
  }
  return {
    format: FORMAT_VERSION,
    recordings: Object.fromEntries(metadata),
    decisions: Object.fromEntries(getState().decisions),
    actions: getEntries(),
  };
}

// Returns `review` if all of it is valid, and otherwise throws an error with the cause.
export function validateReview(review) {
  if (review?.format > FORMAT_VERSION) throw new Error("it was written by a newer ictaflow");
  if (review?.format !== FORMAT_VERSION || !Array.isArray(review.actions) || !isObject(review.recordings)) {
    throw new Error("it is not a review");
  }
  const invalidIndex = review.actions.findIndex((entry) => !isEntry(entry));
  if (invalidIndex >= 0) throw new Error(`its action ${invalidIndex + 1} is damaged`);
  if (!Object.values(review.recordings).every(isMetadata)) throw new Error("its recordings are damaged");
  return review;
}

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const isString = (value) => typeof value === "string";
const isArrayOf = (isItem, value) => Array.isArray(value) && value.every(isItem);
const isInterval = (times) => isArrayOf(Number.isFinite, times) && times[0] <= times[1];
const isPart = (part) => isString(part?.recording) && isInterval([part.onset_s, part.offset_s]);
const isMetadata = (metadata) => isObject(metadata) && isArrayOf(isInterval, metadata.read_s ?? []);

function isDecision({ verdict, origin, type, comment, parts, proposed }) {
  const hasTimes = isArrayOf(isPart, parts) && parts.length > 0 && isArrayOf(isPart, proposed);
  return VERDICTS.includes(verdict) && [origin, type, comment].every(isString) && hasTimes;
}

function isSnapshot(label) {
  const { type, comment, reviewer, cells } = label ?? {};
  return (
    isPart(label) && isObject(cells) && [type, comment, reviewer, ...Object.values(cells)].every(isString)
  );
}

function isEntry(entry) {
  if (!isObject(entry) || ![entry.id, entry.action, entry.by].every(isString)) return false;
  if (!isArrayOf(isSnapshot, entry.labels ?? [])) return false;
  const decisions = Object.values(entry.decisions ?? {}).filter((decision) => decision !== null);
  const hasValidPerson = (attributes) => isObject(attributes) && isString(attributes.person ?? "");
  const hasValidPersons = Object.values(entry.recordings ?? {}).every(hasValidPerson);
  return /^\d{14}-/.test(entry.id) && decisions.every(isDecision) && hasValidPersons;
}

// Returns, as log entries, the decisions that release 0.3.0 stored in localStorage for each recording:
// { person, events: { "ONSET-OFFSET" as detected: { verdict, onset, offset } } }.
export function readFormat1Entries() {
  return recordings.flatMap((recording) => {
    const stored = JSON.parse(localStorage.getItem(`ictaflow-review-1:${recording.format_1_key}`));
    if (!stored) return [];
    const changes = Object.entries(stored.events).flatMap((item) => convertFormat1Event(recording, ...item));
    if (stored.person && !findSameKeyRecordings(recording).length) {
      changes.push(["person", { recordings: { [recording.identity]: { person: stored.person } } }]);
    }
    return changes.map(([name, change]) => {
      const id = `00000000000000-${recording.identity}-${name}`; // deterministic, and before all later entries
      return { id, at: null, by: "", action: "decision from format 1", ...change };
    });
  });
}

// Format 1 could give different recordings the same key.
function findSameKeyRecordings({ format_1_key, identity }) {
  return recordings.filter((other) => other.format_1_key === format_1_key && other.identity !== identity);
}

// Returns [[times, change]], or [] if the event belongs to another recording with the same key.
function convertFormat1Event(recording, times, { verdict, onset, offset }) {
  const hasDetection = ({ detections }) =>
    detections.some(({ onset_s, offset_s }) => `${onset_s.toFixed(2)}-${offset_s.toFixed(2)}` === times);
  const sameKeyRecordings = findSameKeyRecordings(recording);
  if (!hasDetection(recording) && sameKeyRecordings.some(hasDetection)) return [];
  const isAmbiguous = sameKeyRecordings.some((other) => hasDetection(other) === hasDetection(recording));
  const [onset_s, offset_s] = times.split("-").map(Number);
  const proposed = [createPart(recording, { onset_s, offset_s })];
  const decision = {
    verdict: isAmbiguous ? "undecided" : verdict,
    origin: "detection",
    parts: [createPart(recording, { onset_s: onset, offset_s: offset })],
    proposed,
    type: "sz",
    comment: isAmbiguous ? `Once ${verdict} here or in another file of this name` : "",
  };
  return [[times, { decisions: { [createEventId("detection", proposed)]: decision } }]];
}
