// Draws the page of EEG, and records which time the reviewer has viewed.
import { getElement, scheduleDraw } from "#dom";
import { formatChannel, formatClock } from "#formatting";
import { clipIntervals, isOverlapping, shiftIntervals, subtractIntervals } from "#intervals";
import { getStayEvents, isLowScore } from "#review/events";
import { mergeReview } from "#review/log";
import { COLOURS, createPainter, LABEL_WIDTH_PX } from "#screen/canvas";
import { getNumericSetting, getSetting } from "#settings";
import { getExtent, study } from "#study";
import { getTraces, requestBlocks } from "#traces";
import { getPageInterval, getSelectedEvent, view } from "#view";

const TOP_MARGIN_PX = 16;
const AXIS_HEIGHT_PX = 16;
const CHAIN_GAP_ROWS = 0.4;
const MAX_DRAW_DELAY_MS = 200; // the previous page stays this long while the next loads, to avoid flicker
const MIN_VIEW_TIME_MS = 250; // a page that is displayed for less does not count as read
const SIDE_COLOURS = { left: "#17407a", right: "#8a1f1f", midline: COLOURS.text, ecg: "#1c6b45" };

let loadingStartTime = null;
let viewedPageKey = "";
let viewTimer;

export function drawEeg() {
  const interval = getPageInterval();
  loadingStartTime = requestBlocks(view.stay, interval) ? (loadingStartTime ?? performance.now()) : null;
  if (loadingStartTime && performance.now() - loadingStartTime < MAX_DRAW_DELAY_MS)
    return scheduleDraw(["eeg"]);
  const canvas = getElement("eeg");
  const painter = createPainter(canvas, interval);
  const plotHeight = painter.height - AXIS_HEIGHT_PX;
  const filters = Object.fromEntries(
    ["highpass", "lowpass", "notch"].map((id) => [id, getNumericSetting(id)]),
  );
  const { names, rows, loadedIntervals, missing } = getTraces(
    view.stay,
    interval,
    getSetting("montage"),
    filters,
  );
  const rowPositions = computeRowPositions(names);
  const rowHeight = (plotHeight - TOP_MARGIN_PX) / (rowPositions.at(-1) + 0.8);
  const baselines = rowPositions.map((position) => TOP_MARGIN_PX + position * rowHeight);
  const isVisible = (event) => !isLowScore(event) || event === getSelectedEvent();
  const eventBadges = getStayEvents(view.stay, interval).filter(isVisible).map(createEventBadge);
  const gapBadges = createGapBadges(interval);

  for (const badge of gapBadges) painter.fillInterval("#59627318", badge.interval, 0, plotHeight);
  drawSelection(painter, plotHeight);
  drawTimeGrid(painter, plotHeight, interval);
  painter.context.save();
  painter.context.rect(0, 0, painter.width, plotHeight);
  painter.context.clip(); // large amplitudes must not cover the time axis
  names.forEach((name, index) => {
    const microvoltsPerRow = name === "ECG" ? computeEcgGain(rows[index]) : getNumericSetting("gain");
    drawTrace(
      painter,
      rows[index],
      baselines[index],
      rowHeight / microvoltsPerRow,
      SIDE_COLOURS[getSide(name)],
    );
  });
  painter.context.restore();
  drawBadges(painter, [...eventBadges, ...gapBadges]);
  painter.fillRect(COLOURS.accent, painter.toX(view.cursor_s) - 0.5, 0, 1, plotHeight);
  drawChannelNames(painter, names, baselines);
  drawScaleBar(painter, rowHeight / getNumericSetting("gain"));
  if (missing && !missing.isLoading) drawMissingNotice(painter, missing);
  canvas.dataset.start = view.start_s;
  canvas.dataset.loaded = loadedIntervals.length > 0 && !missing?.isLoading;
  recordViewedTime(view.stay, loadedIntervals);
}

function recordViewedTime(stay, intervals) {
  const pageKey = stay.recordings[0].file + intervals;
  if (pageKey === viewedPageKey) return;
  viewedPageKey = pageKey;
  const recordings = {};
  for (const recording of stay.recordings) {
    const read_s = shiftIntervals(clipIntervals(intervals, getExtent(recording)), -recording.offset_s);
    if (read_s.length) recordings[recording.identity] = { read_s };
  }
  clearTimeout(viewTimer);
  viewTimer = setTimeout(() => mergeReview({ recordings }), MIN_VIEW_TIME_MS);
}

function getSide(name) {
  if (name === "ECG") return "ecg";
  const sides = new Set((name.match(/\d+/g) ?? []).map((digits) => (digits % 2 ? "left" : "right")));
  return sides.size === 1 ? [...sides][0] : "midline";
}

// Returns each channel's vertical position in rows, with a gap wherever a chain or a side ends.
function computeRowPositions(names) {
  const isSameChain = (name, previous) =>
    name.startsWith(previous.split("-")[1] + "-") ||
    (name.split("-")[1] === previous.split("-")[1] && getSide(name) === getSide(previous));
  let position = -0.2;
  return names.map(
    (name, index) => (position += index && !isSameChain(name, names[index - 1]) ? 1 + CHAIN_GAP_ROWS : 1),
  );
}

// Returns the microvolts per row that fit the ECG, as a power of two so that paging rarely changes it.
function computeEcgGain(row) {
  const peak_uv = row.reduce((max, value) => (Math.abs(value) > max ? Math.abs(value) : max), 10);
  return 2 ** Math.ceil(Math.log2(peak_uv));
}

// Returns { interval, text, colour } for the unrecorded and the unanalysed time on the page.
function createGapBadges(pageInterval) {
  const collectIntervals = (key) =>
    view.stay.recordings.flatMap((recording) => shiftIntervals(recording[key], recording.offset_s));
  const unrecorded = subtractIntervals([pageInterval], collectIntervals("segments_s"));
  const unanalysed = collectIntervals("unanalysed_s").filter((interval) =>
    isOverlapping(interval, pageInterval),
  );
  return Object.entries({
    "not recorded": unrecorded,
    "not analysed": subtractIntervals(unanalysed, unrecorded),
  })
    .flatMap(([text, intervals]) =>
      intervals.map((interval) => ({ interval, text, colour: COLOURS.rejected })),
    )
    .filter(({ interval: [start, end] }) => end - start > 0.1);
}

function createEventBadge(event) {
  let text = isLowScore(event) && event.verdict === "undecided" ? "below the threshold" : event.verdict;
  if (event.origin === "label") text = event.verdict === "labelled" ? "existing label" : `label, ${text}`;
  else if (event !== getSelectedEvent()) text += ", not selected";
  return { interval: event.interval, text, colour: COLOURS[event.verdict] };
}

// Draws a line along the top for each badge's interval, and its text without covering the previous text.
function drawBadges({ fillInterval, drawBadge, toX }, badges) {
  let minX = LABEL_WIDTH_PX;
  badges.sort((a, b) => a.interval[0] - b.interval[0]);
  badges.forEach(({ interval, colour }, index) => fillInterval(colour, interval, 3 * (index % 3), 3));
  for (const { interval, text, colour } of badges) {
    const x = Math.max(minX, toX(interval[0]));
    minX = x + drawBadge(colour, "white", text, x, 8) + 2;
  }
}

function drawSelection({ fillInterval, fillRect, toX }, plotHeight) {
  const event = getSelectedEvent();
  if (event) {
    const interval = view.draggedInterval ?? event.interval;
    fillInterval(COLOURS[event.verdict] + "12", interval, 0, plotHeight);
    for (const edge_s of interval) fillRect(COLOURS[event.verdict], toX(edge_s) - 1, 0, 2, plotHeight);
  }
  if (view.markedInterval) fillInterval(COLOURS.accent + "28", view.markedInterval, 0, plotHeight);
}

function drawTimeGrid({ fillRect, fillText, toX, pixelsPerSecond }, plotHeight, [start, end]) {
  const labelStep_s = [1, 2, 5, 10].find((step_s) => step_s * pixelsPerSecond > 70) ?? 20;
  const labelY = plotHeight + AXIS_HEIGHT_PX / 2 + 1;
  for (let time_s = start; time_s < end; time_s++) {
    const hasLabel = time_s % labelStep_s === 0;
    fillRect(hasLabel ? "#d3d8e0" : "#eaedf1", toX(time_s), 0, 1, plotHeight);
    if (hasLabel) fillText(COLOURS.muted, formatClock(view.stay, time_s), toX(time_s) + 2, labelY);
  }
}

// Negative is up. Where a pixel spans several samples, only their minimum and maximum are drawn.
function drawTrace({ context, pixelsPerSecond }, row, baseline, pixelsPerMicrovolt, colour) {
  const pixelsPerSample = pixelsPerSecond / study.rate_hz;
  const groupSize = Math.max(1, Math.floor(1 / (pixelsPerSample * devicePixelRatio)));
  let isLineOpen = false;
  const addPoint = (index) => {
    const x = LABEL_WIDTH_PX + index * pixelsPerSample;
    const y = baseline + row[index] * pixelsPerMicrovolt;
    if (isLineOpen) context.lineTo(x, y);
    else context.moveTo(x, y);
    isLineOpen = !Number.isNaN(y);
  };
  context.beginPath();
  for (let first = 0; first < row.length; first += groupSize) {
    let minIndex = first;
    let maxIndex = first;
    for (let index = first + 1; index < first + groupSize; index++) {
      if (row[index] < row[minIndex]) minIndex = index;
      if (row[index] > row[maxIndex]) maxIndex = index;
    }
    addPoint(Math.min(minIndex, maxIndex));
    if (minIndex !== maxIndex) addPoint(Math.max(minIndex, maxIndex));
  }
  context.lineWidth = 0.95 / devicePixelRatio; // wider lines take several times as long to draw
  context.strokeStyle = colour;
  context.stroke();
}

function drawChannelNames({ fillRect, fillText, height }, names, baselines) {
  const highlightedNames = getSelectedEvent()?.channels ?? [];
  fillRect("white", 0, 0, LABEL_WIDTH_PX, height);
  names.forEach((name, index) => {
    if (highlightedNames.includes(name)) fillRect("#fbd9a8", 0, baselines[index] - 7, LABEL_WIDTH_PX - 6, 14);
    fillText(SIDE_COLOURS[getSide(name)], formatChannel(name), 4, baselines[index]);
  });
}

function drawScaleBar({ fillRect, fillText, height }, pixelsPerMicrovolt) {
  const length_uv = [1000, 500, 200, 100, 50, 20, 10, 5, 2].find((uv) => uv * pixelsPerMicrovolt <= 30) ?? 1;
  fillRect(COLOURS.text, LABEL_WIDTH_PX - 5, height - 2, 2, -length_uv * pixelsPerMicrovolt);
  fillText(COLOURS.text, `${length_uv} µV`, 4, height - AXIS_HEIGHT_PX / 2 + 1);
}

function drawMissingNotice({ drawBadge, height }, { error }) {
  const text = error
    ? `The EEG could not be loaded: ${error}`
    : "This portable page does not include the EEG here. With --serve, ictaflow review shows every second.";
  drawBadge("#fff3cd", COLOURS.text, text, LABEL_WIDTH_PX + 20, height / 2);
}
