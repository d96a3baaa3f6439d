// The reviewer's edits. Each exported function appends at most one entry to the log.
import { showStatus } from "#dom";
import { isOverlapping } from "#intervals";
import { createEventId, getEvents, isLowScore, needsDecision } from "#review/events";
import { takeSnapshots } from "#review/labels";
import { appendEntry, findRedoTarget, findUndoTarget, getState } from "#review/log";
import { findPartRecording, findStay, toParts } from "#study";
import { findNextUndecided, getPageInterval, getSelectedEvent, selectEvent, showEdge } from "#view";
import { showEvent, view } from "#view";

const NEW_SEIZURE_S = 10;

function editSelectedEvent(edit) {
  const event = getSelectedEvent();
  if (event) edit(event);
  else showStatus("No event is selected. Choose one in the list, or add a seizure with N.");
}

function updateDecision(event, action, changes) {
  const { origin, parts, proposed, type, comment } = event;
  const verdict = event.verdict === "labelled" ? "accepted" : event.verdict;
  appendDecision(action, event.stay, event.id, {
    verdict,
    origin,
    parts,
    proposed,
    type,
    comment,
    ...changes,
  });
}

function appendDecision(action, stay, id, decision) {
  const labels = takeSnapshots(stay, [...decision.parts, ...decision.proposed]);
  appendEntry(action, { decisions: { [id]: decision }, ...(labels.length > 0 && { labels }) });
}

export function setVerdict(verdict) {
  editSelectedEvent((event) => {
    const next = findNextUndecided();
    updateDecision(event, verdict === "accepted" ? "accept" : "reject", { verdict });
    // An accepted low score stays selected, since its edges usually need adjusting.
    if (isLowScore(event) && verdict === "accepted") selectEvent(getSelectedEvent());
    else if (next) showEvent(next);
    else if (!getEvents().some(needsDecision)) showStatus("Every event is decided.");
  });
}

// `field` is "type" or "comment".
export function setEventField(field, value) {
  editSelectedEvent((event) => value !== event[field] && updateDecision(event, field, { [field]: value }));
}

export function moveEdge(edge, time_s) {
  editSelectedEvent((event) => {
    const interval = event.interval.with(edge === "onset" ? 0 : 1, time_s);
    const parts = toParts(event.stay, interval);
    const otherStayParts = event.parts.filter((part) => !findPartRecording(event.stay, part));
    if (interval[0] >= interval[1]) showStatus("An event must end after it starts.");
    else if (!parts.length) showStatus("An event must contain recorded EEG.");
    else updateDecision(event, edge === "onset" ? "start" : "end", { parts: [...parts, ...otherStayParts] });
  });
}

export function shiftEdge(edge, shift_s) {
  editSelectedEvent(({ interval }) => {
    moveEdge(edge, interval[edge === "onset" ? 0 : 1] + shift_s);
    showEdge(edge);
  });
}

export function addSeizure() {
  const parts = toParts(view.stay, view.markedInterval ?? [view.cursor_s, view.cursor_s + NEW_SEIZURE_S]);
  if (!parts.length) return showStatus("A seizure must contain recorded EEG.");
  // A seizure that was added at the same time and then moved has this id, and must not be replaced.
  let id = createEventId("added", parts);
  while (getState().decisions.has(id)) id += "+";
  const decision = { verdict: "accepted", origin: "added", parts, proposed: [], type: "sz", comment: "" };
  appendDecision("add", view.stay, id, decision);
  if (!view.markedInterval) showStatus("Seizure added. Put the cursor at its end, and press E.");
  Object.assign(view, { selectedId: id, listName: "events", markedInterval: null });
}

export function clearDecision() {
  editSelectedEvent(
    ({ id }) => getState().decisions.has(id) && appendEntry("clear", { decisions: { [id]: null } }),
  );
}

export function setRecordingAttributes(recordings, action, attributes) {
  const changes = recordings.map(({ identity }) => [identity, attributes]);
  appendEntry(action, { recordings: Object.fromEntries(changes) });
}

export function setStayPerson(recording, name) {
  setRecordingAttributes(findStay(recording).recordings, "person", { person: name.trim() });
}

export function undoAction() {
  appendHistoryEntry("undo", findUndoTarget(), "Undone");
}

export function redoAction() {
  appendHistoryEntry("redo", findRedoTarget(), "Redone");
}

// Appends an undo or a redo of `target`, and shows the affected event.
function appendHistoryEntry(action, target, statusPrefix) {
  if (!target) return showStatus(`Nothing of yours to ${action}.`);
  appendEntry(action, { of: target.id });
  const event = getEvents().find(({ id }) => id in (target.decisions ?? {}));
  if (event?.stay === view.stay && isOverlapping(event.interval, getPageInterval())) selectEvent(event);
  else if (event) showEvent(event);
  showStatus(`${statusPrefix}: ${target.action}.`);
}
