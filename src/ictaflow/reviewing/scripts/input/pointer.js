// Pointer input on the EEG and the overview. A single click never changes the selected event.
import { getElement, runCommand, scheduleDraw, showStatus } from "#dom";
import { moveEdge } from "#editing";
import { selectEventWithin } from "#input/commands";
import { clamp } from "#intervals";
import { createTimeAxis } from "#screen/canvas";
import { getNumericSetting } from "#settings";
import { centrePage, getPageInterval, getSelectedEvent, showPage, view, zoomOverview } from "#view";

const HIT_RADIUS_PX = 5;
const WHEEL_STEP_PX = 100;

// Returns the time under the pointer on a canvas that shows `interval`, and the hit radius in seconds.
function locatePointer(pointer, interval = getPageInterval()) {
  const { toTime, pixelsPerSecond } = createTimeAxis(pointer.currentTarget, interval);
  return { time_s: clamp(toTime(pointer.offsetX), ...interval), radius_s: HIT_RADIUS_PX / pixelsPerSecond };
}

// Returns 0 at the selected event's onset, 1 at its offset, and -1 elsewhere.
function findEdgeIndex({ time_s, radius_s }) {
  return getSelectedEvent()?.interval.findIndex((edge_s) => Math.abs(edge_s - time_s) <= radius_s) ?? -1;
}

function selectEventAt({ time_s, radius_s }) {
  runCommand(() => selectEventWithin([time_s - radius_s, time_s + radius_s]));
}

// Dragging an edge of the selected event moves it. Dragging elsewhere marks an interval for a new seizure.
function bindEeg(canvas) {
  let drag = null;
  let pendingScroll_s = 0;
  canvas.onpointerdown = (pointer) => {
    if (pointer.button !== 0) return;
    const position = locatePointer(pointer);
    drag = { start_s: position.time_s, edgeIndex: findEdgeIndex(position), hasMoved: false };
    canvas.setPointerCapture(pointer.pointerId);
  };
  canvas.onpointermove = (pointer) => {
    const { time_s, radius_s } = locatePointer(pointer);
    if (!drag) {
      canvas.style.cursor = findEdgeIndex({ time_s, radius_s }) < 0 ? "" : "ew-resize";
      return;
    }
    drag.hasMoved ||= Math.abs(time_s - drag.start_s) > radius_s;
    if (!drag.hasMoved) return;
    if (drag.edgeIndex < 0) view.markedInterval = [drag.start_s, time_s].sort((a, b) => a - b);
    else view.draggedInterval = getSelectedEvent()?.interval.with(drag.edgeIndex, time_s);
    scheduleDraw();
  };
  canvas.onpointerup = (pointer) => {
    if (!drag) return;
    const { edgeIndex, hasMoved } = drag;
    const { time_s } = locatePointer(pointer);
    drag = view.draggedInterval = null;
    runCommand(() => {
      if (!hasMoved) showPage(view.start_s, time_s);
      else if (edgeIndex >= 0) moveEdge(edgeIndex ? "offset" : "onset", time_s);
      else showStatus("Add the marked interval as a seizure with N.");
    });
  };
  canvas.ondblclick = (pointer) => selectEventAt(locatePointer(pointer));
  canvas.onwheel = (wheel) => {
    if (wheel.ctrlKey) return; // the browser's zoom
    wheel.preventDefault();
    pendingScroll_s += ((wheel.deltaX + wheel.deltaY) / WHEEL_STEP_PX) * (getNumericSetting("page") / 5);
    const scroll_s = Math.trunc(pendingScroll_s);
    pendingScroll_s -= scroll_s;
    if (scroll_s) runCommand(() => showPage(view.start_s + scroll_s));
  };
}

function bindOverview(canvas) {
  const locate = (pointer) => locatePointer(pointer, view.overviewInterval);
  const followPointer = (pointer) => runCommand(() => centrePage(locate(pointer).time_s));
  canvas.onpointerdown = (pointer) => {
    if (pointer.button !== 0) return;
    canvas.setPointerCapture(pointer.pointerId);
    followPointer(pointer);
  };
  canvas.onpointermove = (pointer) => canvas.hasPointerCapture(pointer.pointerId) && followPointer(pointer);
  canvas.ondblclick = (pointer) => selectEventAt(locate(pointer));
  canvas.onwheel = (wheel) => {
    if (wheel.ctrlKey) return;
    wheel.preventDefault();
    const { time_s } = locate(wheel);
    const [start, end] = view.overviewInterval;
    const panFraction = (wheel.deltaX / WHEEL_STEP_PX) * 0.1;
    zoomOverview(
      1.5 ** (wheel.deltaY / WHEEL_STEP_PX),
      time_s,
      (time_s - start) / (end - start) - panFraction,
    );
    scheduleDraw();
  };
}

export function bindPointer() {
  bindEeg(getElement("eeg"));
  bindOverview(getElement("overview"));
}
