// The view state: the stay, the page of EEG, the cursor, the selected event and the overview's range.
import { clamp, isOverlapping } from "#intervals";
import { getEvents, isLowScore, needsDecision } from "#review/events";
import { getNumericSetting, getSetting } from "#settings";
import { stays } from "#study";

const EDGE_MARGIN_FRACTION = 0.3; // of the page, before an onset or after an offset
const MIN_OVERVIEW_S = 60;

export const view = {
  stay: stays[0],
  start_s: 0,
  cursor_s: 0,
  markedInterval: null, // selected by dragging, for a new seizure
  draggedInterval: null, // the selected event's interval while one of its edges is dragged
  selectedId: null,
  listName: "events",
  overviewInterval: [0, stays[0].duration_s],
};

export function getPageInterval() {
  return [view.start_s, view.start_s + getNumericSetting("page")];
}

export function getSelectedEvent() {
  return getEvents().find((event) => event.id === view.selectedId && event.stay === view.stay);
}

function getListName(event) {
  if (event.origin === "label") return "labels";
  return isLowScore(event) ? "low-scores" : "events";
}

export function getListedEvents(listName = view.listName) {
  const stayIndices = new Map(stays.map((stay, index) => [stay, index]));
  const compareTimes = (a, b) =>
    stayIndices.get(a.stay) - stayIndices.get(b.stay) || a.interval[0] - b.interval[0];
  const compareScores = (a, b) => (b.confidence ?? -1) - (a.confidence ?? -1) || compareTimes(a, b);
  const isByTime = listName === "labels" || (listName === "events" && getSetting("order") === "time");
  return getEvents()
    .filter((event) => getListName(event) === listName)
    .sort(isByTime ? compareTimes : compareScores);
}

export function selectStay(stay) {
  if (stay !== view.stay)
    Object.assign(view, { stay, selectedId: null, overviewInterval: [0, stay.duration_s] });
}

export function showPage(start_s, cursor_s = start_s + getNumericSetting("page") / 2) {
  const page_s = getNumericSetting("page");
  view.start_s = clamp(Math.floor(start_s), 0, Math.ceil(view.stay.duration_s - page_s));
  view.cursor_s = clamp(cursor_s, view.start_s, Math.min(view.start_s + page_s, view.stay.duration_s));
  view.markedInterval = null;
  if (!isOverlapping(view.overviewInterval, getPageInterval())) zoomOverview(1, view.cursor_s, 0.5);
}

export function centrePage(time_s) {
  showPage(time_s - getNumericSetting("page") / 2, time_s);
}

export function moveCursor(step_s) {
  const cursor_s = view.cursor_s + step_s;
  const [start, end] = getPageInterval();
  showPage(start + Number(cursor_s > end) - Number(cursor_s < start), cursor_s);
}

// Selects an event without moving the page.
export function selectEvent(event) {
  selectStay(event.stay);
  view.selectedId = event.id;
  view.listName = getListName(event);
}

export function showEvent(event) {
  selectEvent(event);
  showEdge("onset");
}

export function showEdge(edge) {
  const [onset_s, offset_s] = getSelectedEvent()?.interval ?? [0, view.stay.duration_s];
  const page_s = getNumericSetting("page");
  if (edge === "onset") showPage(onset_s - EDGE_MARGIN_FRACTION * page_s, onset_s);
  else showPage(offset_s - (1 - EDGE_MARGIN_FRACTION) * page_s, offset_s);
}

// Shows and returns the event `step` items after the selected one, or the list's first if none is selected in it.
export function stepList(step, listName = view.listName) {
  const events = getListedEvents(listName);
  const index = events.indexOf(getSelectedEvent());
  const next = index < 0 ? events[0] : events[index + step];
  view.listName = listName;
  if (next) showEvent(next);
  return next;
}

// Returns the first undecided event after the selected one, wrapping around the list.
export function findNextUndecided() {
  const events = getListedEvents();
  const index = events.indexOf(getSelectedEvent());
  const others = [...events.slice(index + 1), ...events.slice(0, Math.max(index, 0))];
  return others.find((event) => event.verdict === "undecided");
}

export function showFirstEvent() {
  const events = getListedEvents("events");
  const first = events.find(needsDecision) ?? events[0];
  if (first) showEvent(first);
  else showPage(0);
}

// Scales the overview's range by `factor`, with `anchor_s` at `anchorFraction` of its width.
export function zoomOverview(factor, anchor_s, anchorFraction) {
  const [start, end] = view.overviewInterval;
  const length_s = Math.min(view.stay.duration_s, Math.max(MIN_OVERVIEW_S, (end - start) * factor));
  const start_s = clamp(anchor_s - anchorFraction * length_s, 0, view.stay.duration_s - length_s);
  view.overviewInterval = [start_s, start_s + length_s];
}
