// The event handlers of the buttons, menus and fields.
import { createElement, getElement, renderPage, runCommand, showStatus } from "#dom";
import { setEventField, setStayPerson } from "#editing";
import { DAY_S, toClockSeconds } from "#formatting";
import { COMMANDS, NON_REPEATING_COMMANDS, showRecording } from "#input/commands";
import { setReviewer } from "#review/log";
import { importReview } from "#review/storage";
import { getSetting } from "#settings";
import { findRecordingAt, recordings } from "#study";
import { centrePage, showPage, stepList, view } from "#view";

// Shows the time nearest to the cursor at which the clock reads `text`.
function showClockTime(text) {
  const match = text.match(/^\+?([01]?\d|2[0-3])[:.]([0-5]\d)(?:[:.]([0-5]\d))?$/);
  if (!match) return showStatus(`"${text}" is not a time. Type one such as 14:05 or 14:05:30.`);
  const [hours, minutes, seconds] = match.slice(1).map((digits) => Number(digits ?? 0));
  const midnight_s = view.cursor_s - (toClockSeconds(view.stay, view.cursor_s) % DAY_S);
  const [nearest_s] = [-DAY_S, 0, DAY_S]
    .map((shift_s) => midnight_s + shift_s + 3600 * hours + 60 * minutes + seconds)
    .filter((time_s) => time_s > -1 && time_s <= view.stay.duration_s)
    .sort((a, b) => Math.abs(a - view.cursor_s) - Math.abs(b - view.cursor_s));
  if (nearest_s === undefined) showStatus(`This stay was not recorded at ${text}.`);
  else centrePage(nearest_s);
}

// A click elsewhere fires the change event before it changes the selection, so text goes to the right event.
function bindField(id, handleValue = () => {}) {
  getElement(id).addEventListener("change", ({ target }) => {
    const value = target.value.trim();
    target.blur();
    runCommand(() => handleValue(value));
  });
}

export function bindControls() {
  for (const button of document.querySelectorAll("[data-key]")) {
    const name = button.dataset.key;
    button.onclick = ({ detail: clickCount }) => {
      if (clickCount > 0) button.blur(); // otherwise the space bar would press it again
      if (!(clickCount > 1 && NON_REPEATING_COMMANDS.has(name))) runCommand(COMMANDS[name]);
    };
  }
  for (const tab of document.querySelectorAll("[data-list]")) {
    tab.onclick = () => {
      tab.blur();
      runCommand(() => stepList(0, tab.dataset.list));
    };
  }
  for (const [value, { file, is_analysed }] of recordings.entries()) {
    getElement("recording").append(
      createElement("option", { value }, is_analysed ? file : `${file} (not analysed)`),
    );
  }
  bindField("recording", (index) => showRecording(recordings[index]));
  bindField("person", (name) => setStayPerson(findRecordingAt(view.stay, view.cursor_s), name));
  bindField("time", showClockTime);
  bindField("type", (type) => setEventField("type", type));
  bindField("comment", (comment) => setEventField("comment", comment));
  bindField("reviewer", setReviewer);
  bindField("page", () => showPage(view.start_s, view.cursor_s));
  for (const id of ["montage", "gain", "highpass", "lowpass", "notch", "order"]) bindField(id);
  setReviewer(getSetting("reviewer").trim());
  getElement("review-file").onchange = async ({ target }) => {
    await importReview(target.files[0]);
    target.value = "";
    renderPage();
  };
}
