// Renders the text and controls around the EEG: the sidebar's lists, the toolbars and the warnings.
import { createElement, getElement, runCommand } from "#dom";
import { formatChannel, formatClock, formatCount, formatDate, formatDay, formatDuration } from "#formatting";
import { isOverlapping } from "#intervals";
import { getEvents, needsDecision } from "#review/events";
import { findRedoTarget, findUndoTarget, getState } from "#review/log";
import { getSaveStatus } from "#review/storage";
import { getPerson } from "#review/table";
import { getSetting } from "#settings";
import { findRecordingAt, identities, recordings } from "#study";
import { getMontages, resolveMontageName } from "#traces";
import { getListedEvents, getPageInterval, getSelectedEvent, showEvent, view } from "#view";

const EMPTY_LIST_TEXTS = {
  events: "No events. That does not rule out a seizure: see the low scores and the unanalysed time.",
  "low-scores": "No scores below the threshold are available.",
  labels: "The recordings have no labelled seizures.",
};

const rendered = { events: null, listKey: "", itemsByEvent: new Map(), selectedItem: null };

export function renderPanels() {
  const recording = findRecordingAt(view.stay, view.cursor_s);
  renderList();
  renderSelectedEvent(getSelectedEvent());
  renderWarnings(recording);
  getElement("recording").selectedIndex = recordings.indexOf(recording);
  getElement("date").textContent = formatDate(view.stay, view.cursor_s);
  setValueUnlessFocused("time", formatClock(view.stay, view.cursor_s));
  setValueUnlessFocused("person", getPerson(recording));
  const { level, text } = getSaveStatus();
  Object.assign(getElement("saving"), { className: level, textContent: text });
  getElement("undo").disabled = !findUndoTarget();
  getElement("redo").disabled = !findRedoTarget();
  for (const option of getElement("montage").options)
    option.disabled = !(option.value in getMontages(recording));
}

function setValueUnlessFocused(id, value) {
  if (document.activeElement !== getElement(id)) getElement(id).value = value;
}

function renderList() {
  const listKey = `${view.listName} ${getSetting("order")}`;
  if (rendered.events !== getEvents() || rendered.listKey !== listKey) {
    Object.assign(rendered, { events: getEvents(), listKey, itemsByEvent: renderListItems() });
    renderCounts();
  }
  const selectedItem = rendered.itemsByEvent.get(getSelectedEvent());
  if (selectedItem === rendered.selectedItem) return;
  rendered.selectedItem?.removeAttribute("aria-current");
  selectedItem?.setAttribute("aria-current", "true");
  selectedItem?.scrollIntoView({ block: "nearest" });
  rendered.selectedItem = selectedItem;
}

// Returns each event's element. Elements are reused, since replacing one during a click would lose the click.
function renderListItems() {
  const list = getElement("events");
  const events = getListedEvents();
  const labels = getListedEvents("labels").filter(({ verdict }) => verdict !== "rejected");
  const items = [...list.children];
  for (const unusedItem of items.splice(events.length)) unusedItem.remove();
  while (items.length < events.length) {
    const children = ["span", "b", "small"].map((tag) => createElement(tag));
    items.push(list.appendChild(createElement("li", {}, ...children)));
  }
  events.forEach((event, index) => renderListItem(items[index], event, labels));
  list.dataset.empty = EMPTY_LIST_TEXTS[view.listName];
  return new Map(events.map((event, index) => [event, items[index]]));
}

function renderListItem(item, event, labels) {
  const { stay, interval, confidence, verdict, origin, comment, note } = event;
  const [onset_s, offset_s] = interval;
  const hasLabel = labels.some((label) => label.stay === stay && isOverlapping(label.interval, interval));
  const file = findRecordingAt(stay, onset_s).file;
  const details = [origin === "added" && verdict === "accepted" ? "added" : verdict];
  if (note || (hasLabel && origin !== "label")) details.push(note || "has label");
  const texts = [
    `${formatDay(stay, onset_s)} ${formatClock(stay, onset_s)} · ${formatDuration(offset_s - onset_s)}`,
    origin === "label" ? "" : (confidence?.toFixed(2) ?? ""),
    [...details, comment || file.split("/").at(-1)].join(" · "),
  ];
  texts.forEach((text, index) => {
    if (item.children[index].textContent !== text) item.children[index].textContent = text;
  });
  item.className = verdict;
  item.title = `${file}\n${comment}`.trim();
  item.onclick = () => runCommand(() => showEvent(event));
}

function renderCounts() {
  getElement("order").hidden = view.listName !== "events";
  for (const tab of document.querySelectorAll("[data-list]")) {
    tab.setAttribute("aria-selected", tab.dataset.list === view.listName);
    tab.lastElementChild.textContent = getListedEvents(tab.dataset.list).length;
  }
  const events = getListedEvents("events");
  const decidedCount = events.filter((event) => !needsDecision(event)).length;
  getElement("progress").textContent = `${decidedCount} of ${events.length} decided`;
}

function renderSelectedEvent(event) {
  for (const control of document.querySelectorAll("[data-needs-event]")) control.disabled = !event;
  getElement("title").className = event?.verdict ?? "";
  getElement("title").textContent = event ? formatTitle(event) : "No event selected";
  getElement("details").title = getElement("details").textContent = event ? formatDetails(event) : "";
  const menu = getElement("type");
  const type = event?.type ?? "sz";
  if (![...menu.options].some(({ value }) => value === type)) menu.add(new Option(type, type));
  menu.value = type;
  setValueUnlessFocused("comment", event?.comment ?? "");
}

function formatTitle({ stay, interval: [start, end], verdict }) {
  return `${formatClock(stay, start)} to ${formatClock(stay, end)}, ${formatDuration(end - start)}, ${verdict}`;
}

function formatDetails({ interval, channels, by, at, origin, isDetected, note }) {
  const timestamp = at && new Date(at).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const details = [
    note,
    !isOverlapping(interval, getPageInterval()) && "not on this page",
    origin === "detection" && isDetected === false && "not detected by this model",
    timestamp && (by ? `${by}, ${timestamp}` : timestamp),
    channels.length && `strongest at ${channels.map(formatChannel).join(", ")}`,
  ];
  return details.filter(Boolean).join(" · ");
}

function renderWarnings(recording) {
  const warnings = [...recording.warnings];
  const montageName = resolveMontageName(recording, getSetting("montage"));
  if (montageName !== getSetting("montage"))
    warnings.push(`Its channels only allow the ${montageName} montage.`);
  const isOutsideStudy = ({ parts }) => !parts.some((part) => identities.has(part.recording));
  const outsideCount = [...getState().decisions.values()].filter(isOutsideStudy).length;
  const unanalysedCount = recordings.filter((other) => !other.is_analysed && other !== recording).length;
  const lines = [
    warnings.length && `${recording.file}: ${warnings.join(" ")}`,
    unanalysedCount && `Not analysed: ${formatCount(unanalysedCount, "other recording")}.`,
    outsideCount && `Also kept: ${formatCount(outsideCount, "decision")} on other recordings.`,
  ];
  getElement("warnings").textContent = lines.filter(Boolean).join("\n");
}
