// Draws the overview of the stay: events, labels, scores, spectrogram, viewed time and the time axis.
import { createElement, getElement, scheduleDraw } from "#dom";
import { formatClock, formatDay, toClockSeconds } from "#formatting";
import { clamp, isOverlapping, shiftIntervals, subtractIntervals } from "#intervals";
import { createChunkCache, decodeBase64 } from "#requests";
import { getStayEvents, isLowScore } from "#review/events";
import { getMetadata } from "#review/log";
import { COLOURS, createPainter, LABEL_WIDTH_PX } from "#screen/canvas";
import { getExtent, study } from "#study";
import { getPageInterval, getSelectedEvent, view } from "#view";

// Each lane's top and height in pixels.
const EVENT_LANE = [2, 8];
const LABEL_LANE = [11, 4];
const SCORE_LANE = [17, 26];
const SPECTROGRAM_LANE = [44, 26];
const READ_LANE = [71, 3];
const AXIS_TOP_PX = 75;
const TICK_STEPS_S = [5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
// From low to high power: dark blue, teal, green, yellow, red.
const COLOUR_STOPS = [
  [18, 22, 70],
  [34, 96, 160],
  [50, 170, 140],
  [240, 224, 70],
  [205, 50, 35],
];
// RGBA for each level. Level 0 means no signal, and is transparent.
const COLOUR_MAP = Array.from({ length: 256 }, (_, level) => {
  const position = (level / 256) * (COLOUR_STOPS.length - 1);
  const [low, high] = COLOUR_STOPS.slice(Math.floor(position));
  return [...low.map((value, index) => value + (position % 1) * (high[index] - value)), level ? 255 : 0];
});

const decodedScores = new Map();
export const loadedTileNames = new Set(); // also read by benchmarks/review.py
const getTile = createChunkCache({
  capacity: 5000,
  decode: ({ column_count, levels }) => ({ column_count, levels: decodeBase64(levels) }),
  onLoad: () => scheduleDraw(["overview"]),
});

export function drawOverview() {
  const interval = view.overviewInterval;
  const painter = createPainter(getElement("overview"), interval);
  const { fillInterval, fillText } = painter;
  const recordings = view.stay.recordings.filter((recording) =>
    isOverlapping(getExtent(recording), interval),
  );
  for (const lane of [SCORE_LANE, SPECTROGRAM_LANE]) fillInterval("#eef1f5", interval, ...lane);
  const fileGaps = subtractIntervals([interval], recordings.map(getExtent));
  const unanalysed = recordings.flatMap(({ unanalysed_s, offset_s }) =>
    shiftIntervals(unanalysed_s, offset_s),
  );
  for (const gap of [...fileGaps, ...unanalysed]) fillInterval("#a9b0bc", gap, ...SCORE_LANE, 0.5);
  drawSpectrogram(painter, recordings);
  for (const recording of recordings) {
    if (recording.scores) drawScores(painter, recording);
    for (const viewed of shiftIntervals(getMetadata(recording.identity).read_s, recording.offset_s)) {
      fillInterval(COLOURS.accent, viewed, ...READ_LANE, 1);
    }
  }
  drawEvents(painter);
  drawTimeAxis(painter);
  drawPageFrame(painter);
  painter.fillRect("white", 0, 0, LABEL_WIDTH_PX, painter.height);
  fillText(COLOURS.muted, "Events", 4, EVENT_LANE[0] + 6);
  fillText(COLOURS.muted, "Score", 4, SCORE_LANE[0] + SCORE_LANE[1] / 2);
  const isSampled = study.spectrum_stride > 1;
  fillText(COLOURS.muted, `1–${study.max_frequency_hz} Hz`, 4, SPECTROGRAM_LANE[0] + (isSampled ? 3 : 11));
  if (isSampled) fillText(COLOURS.muted, "sampled", 4, SPECTROGRAM_LANE[0] + 16);
  fillText(COLOURS.muted, "Read", 4, READ_LANE[0] + 2);
}

// Draws the loaded tiles. The others are requested one at a time, which leaves the server free for EEG blocks.
function drawSpectrogram({ context, toX }, recordings) {
  const [top, height] = SPECTROGRAM_LANE;
  let hasPendingTile = false;
  for (const { identity, offset_s, duration_s } of recordings) {
    for (let index = 0; index * study.tile_s < duration_s; index++) {
      const name = `spectrum-${identity}-${index}`;
      const interval = [index, index + 1].map((edge) => offset_s + Math.min(duration_s, edge * study.tile_s));
      if (!isOverlapping(interval, view.overviewInterval)) continue;
      if (hasPendingTile && !loadedTileNames.has(name)) continue;
      const { value: tile, error } = getTile(name);
      if (tile) {
        loadedTileNames.add(name);
        const [left, right] = interval.map(toX);
        const width = clamp(Math.round((right - left) * devicePixelRatio), 1, tile.column_count);
        if (tile.image?.width !== width) tile.image = createTileImage(tile, width);
        context.drawImage(tile.image, Math.floor(left), top, Math.ceil(right) - Math.floor(left), height);
      } else if (!error || study.server) hasPendingTile = true;
    }
  }
}

// Downsamples along time only, without the unrecorded columns. The browser's scaling would blur the frequencies too.
function createTileImage({ column_count, levels }, width) {
  const pixels = new ImageData(width, levels.length / column_count);
  for (let y = 0; y < pixels.height; y++) {
    const getLevelIndex = (x) => y * column_count + Math.floor((x * column_count) / width);
    for (let x = 0; x < width; x++) {
      let sum = 0;
      let recordedCount = 0;
      for (let index = getLevelIndex(x), stop = getLevelIndex(x + 1); index < stop; index++) {
        sum += levels[index];
        if (levels[index]) recordedCount++;
      }
      pixels.data.set(COLOUR_MAP[recordedCount && Math.round(sum / recordedCount)], 4 * (y * width + x));
    }
  }
  const image = createElement("canvas", { width, height: pixels.height });
  image.getContext("2d").putImageData(pixels, 0, 0);
  return image;
}

// Each pixel shows the maximum score within it, so that no peak is lost in a long stay.
function drawScores({ fillRect, fillInterval, toX, toTime, width }, recording) {
  if (!decodedScores.has(recording)) decodedScores.set(recording, decodeBase64(recording.scores.levels));
  const levels = decodedScores.get(recording);
  const [top, height] = SCORE_LANE;
  const [start, end] = getExtent(recording);
  const getLevelIndex = (x) => Math.max(0, Math.floor((toTime(x) - start) / recording.scores.step_s));
  for (let x = Math.max(LABEL_WIDTH_PX, Math.floor(toX(start))); x < Math.min(width, toX(end)); x++) {
    const lastIndex = Math.min(getLevelIndex(x + 1), levels.length - 1);
    let peak = 0;
    for (let index = getLevelIndex(x); index <= lastIndex; index++) peak = Math.max(peak, levels[index]);
    fillRect(COLOURS.accent, x, top + height, 1.8, (-peak / 255) * height);
  }
  fillInterval("#b3261e99", [start, end], top + (1 - recording.threshold) * height, 1);
}

function drawEvents({ fillInterval }) {
  const selected = getSelectedEvent();
  const events = getStayEvents(view.stay).filter((event) => !isLowScore(event) && event !== selected);
  const getDrawOrder = ({ verdict }) => ["rejected", "undecided"].indexOf(verdict) + 1 || 3;
  const getLane = (event) => (event.origin === "label" ? LABEL_LANE : EVENT_LANE);
  for (const event of events.sort((a, b) => getDrawOrder(a) - getDrawOrder(b))) {
    fillInterval(COLOURS[event.verdict], event.interval, ...getLane(event), 3);
  }
  if (selected) {
    const [top, height] = getLane(selected);
    fillInterval(COLOURS.text, selected.interval, top - 2, height + 3, 4);
    fillInterval(COLOURS[selected.verdict], selected.interval, top, height - 1, 4);
  }
}

function drawTimeAxis({ fillRect, fillText, toX, width, pixelsPerSecond }) {
  const [start, end] = view.overviewInterval;
  const step_s = TICK_STEPS_S.find((step) => step * pixelsPerSecond > 100) ?? 7 * TICK_STEPS_S.at(-1);
  const firstTick_s = start + ((step_s - (toClockSeconds(view.stay, start) % step_s)) % step_s);
  let previousDay = null;
  for (let time_s = firstTick_s; time_s < end && toX(time_s) < width - 40; time_s += step_s) {
    const clock = formatClock(view.stay, time_s);
    const day = formatDay(view.stay, time_s);
    const text = (day === previousDay ? "" : `${day} `) + (step_s < 60 ? clock : clock.slice(0, -3));
    previousDay = day;
    fillRect("#9aa1ad", toX(time_s), AXIS_TOP_PX, 1, 12);
    fillText(COLOURS.muted, text, toX(time_s) + 3, AXIS_TOP_PX + 8);
  }
}

function drawPageFrame({ context, fillRect, toX }) {
  const [left, right] = getPageInterval().map(toX);
  const bounds = [left - 1, 0.5, Math.max(3, right - left + 2), AXIS_TOP_PX - 1];
  fillRect("#ffffff50", ...bounds);
  context.strokeStyle = COLOURS.text;
  context.strokeRect(...bounds);
}
