// The events on the page: the decisions, and the proposals (detections, low scores, labels) that they do not cover.
//
// An event is a decision (see docs/review.md) plus its id, stay and interval, and the detector's confidence,
// channels and note. A proposal's verdict is "undecided", or "labelled" for an existing label.
import { clipIntervals, isOverlapping, subtractIntervals, sumDurations } from "#intervals";
import { getUntouchedLabels } from "#review/labels";
import { getState } from "#review/log";
import { createPart, stays, toIntervals } from "#study";

const MAX_CROSS_FILE_GAP_S = 1;
const MAX_UNDECIDED_MARGIN_S = 10;

let cache = { state: null, events: [] };

export function getEvents() {
  if (cache.state !== getState()) cache = { state: getState(), events: stays.flatMap(buildStayEvents) };
  return cache.events;
}

export function getStayEvents(stay, interval = [-Infinity, Infinity]) {
  return getEvents().filter((event) => event.stay === stay && isOverlapping(event.interval, interval));
}

// The id is deterministic, so that two tabs' decisions on one proposal are detected as a conflict.
export function createEventId(origin, parts) {
  const { recording, onset_s } = parts[0];
  return `${recording}/${origin}/${onset_s.toFixed(2)}-${parts.at(-1).offset_s.toFixed(2)}`;
}

// Returns whether an event is a score peak that was neither detected nor accepted.
export function isLowScore({ origin, verdict, isDetected }) {
  return origin === "score" && verdict !== "accepted" && !isDetected;
}

export function needsDecision(event) {
  return event.verdict === "undecided" && !isLowScore(event);
}

function buildStayEvents(stay) {
  const detections = buildProposals(stay, "detection", (recording) => recording.detections);
  const peaks = buildProposals(stay, "score", (recording) => recording.peaks);
  const labels = buildProposals(stay, "label", (recording) => getUntouchedLabels(stay, recording));
  const decided = [...getState().decisions]
    .filter(([, decision]) => toIntervals(stay, decision.parts).length)
    .map(([id, decision]) => addDetectorFields(createEvent(stay, id, decision), detections, peaks));
  const decidedIntervals = decided.filter((event) => event.origin !== "label").flatMap(getDecidedIntervals);
  const occupied = [...decided, ...detections, ...labels].map((event) => event.interval);
  const proposals = [
    ...detections.filter((detection) => !isCovered(toIntervals(stay, detection.parts), decidedIntervals)),
    ...labels.map((label) => ({ ...label, verdict: "labelled" })),
    ...peaks.filter((peak) => !occupied.some((interval) => isOverlapping(interval, peak.interval))),
  ];
  const decidedIds = new Set(decided.map((event) => event.id));
  return [...decided, ...proposals.filter((event) => !decidedIds.has(event.id))];
}

function createEvent(stay, id, decision) {
  const edges = toIntervals(stay, decision.parts).flat();
  return { ...decision, id, stay, interval: [Math.min(...edges), Math.max(...edges)] };
}

// Returns the items of `getItems(recording)` as events. An item is joined to its predecessor if Python's
// `Stay.join_events` marked it as a continuation, or if they meet at a file boundary.
function buildProposals(stay, origin, getItems) {
  const groups = [];
  for (const recording of stay.recordings) {
    for (const item of getItems(recording).toSorted((a, b) => a.onset_s - b.onset_s)) {
      const last = groups.at(-1)?.at(-1);
      const gap_s = last && recording.offset_s + item.onset_s - last.recording.offset_s - last.offset_s;
      const isAtBoundary = last && last.recording !== recording && gap_s <= MAX_CROSS_FILE_GAP_S;
      if (!item.is_continuation && !isAtBoundary) groups.push([]);
      groups.at(-1).push({ ...item, recording });
    }
  }
  const events = groups.map((items) => {
    const parts = items.map((item) => createPart(item.recording, item));
    const { type, comment = "" } = items[0];
    const decision = { verdict: "undecided", origin, parts, proposed: parts, type: type || "sz", comment };
    return { ...createEvent(stay, createEventId(origin, parts), decision), ...getDetectorFields(items) };
  });
  return [...new Map(events.map((event) => [event.id, event])).values()];
}

// Returns the fields of the item with the highest confidence.
function getDetectorFields(items) {
  const [best] = items.toSorted((a, b) => (b.confidence ?? -1) - (a.confidence ?? -1));
  return { confidence: best?.confidence ?? null, channels: best?.channels ?? [], note: best?.note ?? "" };
}

// A decision shows the current model's confidence, which is null if that model proposes nothing there.
function addDetectorFields(event, detections, peaks) {
  const intervals = toIntervals(event.stay, event.proposed.length ? event.proposed : event.parts);
  const matches = detections.filter(({ interval }) =>
    intervals.some((other) => isOverlapping(other, interval)),
  );
  const matchingPeaks = peaks.filter(({ id }) => id === event.id);
  return { ...event, ...getDetectorFields([...matches, ...matchingPeaks]), isDetected: matches.length > 0 };
}

function getDecidedIntervals({ stay, verdict, parts, proposed }) {
  return toIntervals(stay, verdict === "undecided" ? proposed : [...proposed, ...parts]);
}

// Returns whether at least half of a detection is decided, with no remainder over MAX_UNDECIDED_MARGIN_S.
function isCovered(intervals, decidedIntervals) {
  const extent = [intervals[0][0], intervals.at(-1)[1]];
  const remainders = subtractIntervals(intervals, clipIntervals(decidedIntervals, extent));
  const isShort = ([start, end]) => end - start <= MAX_UNDECIDED_MARGIN_S;
  return sumDurations(remainders) <= sumDurations(intervals) / 2 && remainders.every(isShort);
}
