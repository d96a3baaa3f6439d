// The commands by key name, and the keyboard that runs them. A button names its command in data-key.
import { getElement, runCommand, showStatus } from "#dom";
import { addSeizure, clearDecision, moveEdge, redoAction, setVerdict, shiftEdge, undoAction } from "#editing";
import { getStayEvents, isLowScore } from "#review/events";
import { downloadReview } from "#review/storage";
import { openExportDialog } from "#screen/export";
import { cycleMenu, getNumericSetting, stepMenu } from "#settings";
import { findRecordingAt, findStay, recordings } from "#study";
import { getPageInterval, getSelectedEvent, moveCursor, selectEvent, selectStay, showEdge } from "#view";
import { showPage, stepList, view, zoomOverview } from "#view";

const LIST_NAMES = ["events", "low-scores", "labels"];

export function showRecording(recording) {
  selectStay(findStay(recording));
  showPage(Math.ceil(recording.offset_s), recording.offset_s);
}

function stepRecording(step) {
  const next = recordings[recordings.indexOf(findRecordingAt(view.stay, view.cursor_s)) + step];
  if (next) showRecording(next);
}

// Selects the next of the events that overlap `interval`.
export function selectEventWithin(interval) {
  const events = getStayEvents(view.stay, interval).filter((event) => !isLowScore(event));
  if (events.length) selectEvent(events[(events.indexOf(getSelectedEvent()) + 1) % events.length]);
}

function focusAndSelect(field) {
  field.focus();
  field.select();
}

// Returns commands that call `move` with 1 for `key`, and with -1 for Shift and `key`.
function createCommandPair(key, move) {
  return { [key]: () => move(1), [`shift+${key}`]: () => move(-1) };
}

export const COMMANDS = {
  a: () => setVerdict("accepted"),
  r: () => setVerdict("rejected"),
  n: addSeizure,
  delete: clearDecision,
  backspace: clearDecision,
  u: undoAction,
  "ctrl+z": undoAction,
  y: redoAction,
  "shift+u": redoAction,
  "ctrl+y": redoAction,
  "ctrl+shift+z": redoAction,
  s: () => moveEdge("onset", view.cursor_s),
  e: () => moveEdge("offset", view.cursor_s),
  "[": () => shiftEdge("onset", -1),
  "]": () => shiftEdge("onset", 1),
  "{": () => shiftEdge("offset", -1),
  "}": () => shiftEdge("offset", 1),
  ...createCommandPair("t", (step) => cycleMenu("type", step)),
  c: () => getElement("comment").focus(),

  arrowdown: () => stepList(1),
  arrowup: () => stepList(-1),
  ...createCommandPair("b", (step) => stepList(step, "low-scores") || showStatus("No more low scores.")),
  ...createCommandPair("v", (step) =>
    stepList(0, LIST_NAMES.at((LIST_NAMES.indexOf(view.listName) + step) % LIST_NAMES.length)),
  ),
  enter: () => selectEventWithin(getPageInterval()),
  arrowright: () => showPage(view.start_s + getNumericSetting("page")),
  arrowleft: () => showPage(view.start_s - getNumericSetting("page")),
  "shift+arrowright": () => showPage(view.start_s + 1),
  "shift+arrowleft": () => showPage(view.start_s - 1),
  home: () => showEdge("onset"),
  end: () => showEdge("offset"),
  pagedown: () => stepRecording(1),
  pageup: () => stepRecording(-1),
  ",": () => moveCursor(-0.25),
  ".": () => moveCursor(0.25),
  g: () => focusAndSelect(getElement("time")),
  ...createCommandPair("z", (step) => zoomOverview(3 ** -step, view.cursor_s, 0.5)),

  "+": () => stepMenu("gain", -1),
  "=": () => stepMenu("gain", -1),
  "-": () => stepMenu("gain", 1),
  ...createCommandPair("m", (step) => cycleMenu("montage", step)),
  ...createCommandPair("p", (step) => cycleMenu("page", step)),
  ...createCommandPair("h", (step) => cycleMenu("highpass", step)),
  ...createCommandPair("l", (step) => cycleMenu("lowpass", step)),
  ...createCommandPair("f", (step) => cycleMenu("notch", step)),
  o: () => cycleMenu("order", 1),

  x: openExportDialog,
  "ctrl+s": downloadReview,
  "ctrl+o": () => getElement("review-file").click(),
  "?": () => getElement("help-dialog").showModal(),
};

// Key repeat or a double click would apply these commands to an event that the reviewer has not seen.
export const NON_REPEATING_COMMANDS = new Set(["a", "r", "n"]);

function findCommandName(keyEvent) {
  const key = keyEvent.key.toLowerCase();
  // Some keyboards type brackets with Option, or with AltGr, which Windows reports as Ctrl and Alt.
  if (keyEvent.altKey && !/^[^a-z0-9]$/.test(key)) return undefined;
  const prefix = (keyEvent.ctrlKey && !keyEvent.altKey) || keyEvent.metaKey ? "ctrl+" : "";
  const names = [prefix + (keyEvent.shiftKey ? "shift+" : "") + key, prefix + key];
  return names.find((name) => Object.hasOwn(COMMANDS, name));
}

export function bindKeyboard() {
  // Enter blurs a field on keyup, after its change event, since Firefox does not always fire that on blur.
  document.addEventListener("keyup", ({ key, target }) => {
    if (key === "Enter" && target.matches("input[type=text]") && !target.closest("dialog")) target.blur();
  });
  document.addEventListener("keydown", (keyEvent) => {
    if (document.querySelector("dialog[open]")) return;
    const { key, target, repeat } = keyEvent;
    const name = findCommandName(keyEvent);
    if (target.matches("input[type=text]")) {
      if (key === "Escape" || name === "ctrl+s") target.blur();
      if (name !== "ctrl+s") return;
    }
    // A focused menu or button handles Enter itself.
    if (!name || (key === "Enter" && target.matches("select, button, summary"))) return;
    keyEvent.preventDefault();
    if (!(repeat && NON_REPEATING_COMMANDS.has(name))) runCommand(COMMANDS[name]);
  });
}
