// The filtered traces of a page of EEG in microvolts, assembled from blocks across files and gaps.
import { scheduleDraw } from "#dom";
import { clipIntervals, isOverlapping, shiftIntervals } from "#intervals";
import { createChunkCache, decodeBase64 } from "#requests";
import { findRecordingAt, getExtent, study } from "#study";

const FILTER_WARMUP_S = 8;
const PREFETCH_S = 30;
const { rate_hz, block_s, tick_s } = study;
const portableChunkNames = new Set(study.chunk_names);

const getBlock = createChunkCache({
  capacity: 40,
  decode: ({ samples, ...scale }) => ({ ...scale, samples: new Int16Array(decodeBase64(samples).buffer) }),
  onLoad: () => scheduleDraw(["eeg"]),
});

// Returns a recording's montages by name. Each is a list of { name, terms: [[block row, weight]] }.
export function getMontages(recording) {
  return study.layouts[recording.layout_index];
}

// Returns `requestedName`, or the recording's first montage if it lacks that one.
export function resolveMontageName(recording, requestedName) {
  return requestedName in getMontages(recording) ? requestedName : Object.keys(getMontages(recording))[0];
}

function* findBlocks(stay, interval) {
  for (const recording of stay.recordings.filter((file) => isOverlapping(getExtent(file), interval))) {
    const segments = shiftIntervals(recording.segments_s, recording.offset_s);
    for (const [segmentIndex, [start, end]] of segments.entries()) {
      const first = Math.max(0, Math.floor((interval[0] - start) / block_s));
      for (let index = first; start + index * block_s < Math.min(interval[1], end - tick_s + 1e-6); index++) {
        const name = `eeg-${recording.identity}-${segmentIndex}-${index}`;
        const isAvailable = study.server || portableChunkNames.has(name);
        yield { recording, name, isAvailable, start: start + index * block_s };
      }
    }
  }
}

// Returns { names, rows, loadedIntervals, missing }. A row is NaN outside `loadedIntervals`. If recorded EEG is
// missing, `missing` is { isLoading }, { error } or { isUnavailable }. `filters` is as for `applyFilters`.
export function getTraces(stay, interval, montageName, filters) {
  const getChannels = (recording) => getMontages(recording)[resolveMontageName(recording, montageName)];
  const names = getChannels(findRecordingAt(stay, (interval[0] + interval[1]) / 2)).map(({ name }) => name);
  const first_s = interval[0] - FILTER_WARMUP_S;
  const rows = names.map(() => new Float32Array(Math.round((interval[1] - first_s) * rate_hz)).fill(NaN));
  const loaded = [];
  let missing = null;
  for (const { recording, name, isAvailable, start } of findBlocks(stay, [first_s, interval[1]])) {
    const { value: block, error } = isAvailable ? getBlock(name) : {};
    if (block) {
      const blockIndex = Math.round((start - first_s) * rate_hz);
      for (const { name, terms } of getChannels(recording)) {
        if (names.includes(name)) deriveChannel(rows[names.indexOf(name)], blockIndex, block, terms);
      }
      loaded.push([start, start + block.samples.length / block.step_uv.length / rate_hz]);
    } else if (isAvailable) missing = error ? { error } : { isLoading: true };
    else if (start + block_s > interval[0]) missing ??= { isUnavailable: true };
  }
  for (const row of rows) applyFilters(row, filters);
  if (!missing) requestBlocks(stay, [interval[1], interval[1] + PREFETCH_S]);
  const pageRows = rows.map((row) => row.subarray(FILTER_WARMUP_S * rate_hz));
  return { names, rows: pageRows, loadedIntervals: clipIntervals(loaded, interval), missing };
}

// Starts to load the blocks of an interval, and returns whether any is still loading.
export function requestBlocks(stay, [start, end]) {
  const blocks = [...findBlocks(stay, [start - FILTER_WARMUP_S, end])].filter((block) => block.isAvailable);
  return blocks.map(({ name }) => getBlock(name)).some(({ value, error }) => !value && !error);
}

// Writes a weighted sum of a block's rows into `row`, in which the block starts at `blockIndex`.
function deriveChannel(row, blockIndex, { samples, step_uv, offset_uv }, terms) {
  const sampleCount = samples.length / step_uv.length;
  const first = Math.max(0, blockIndex);
  const stop = Math.min(row.length, blockIndex + sampleCount);
  const offset = terms.reduce((sum, [source, weight]) => sum + weight * offset_uv[source], 0);
  row.fill(offset, first, Math.max(first, stop));
  for (const [source, weight] of terms) {
    const gain = weight * step_uv[source];
    const base = source * sampleCount - blockIndex;
    for (let index = first; index < stop; index++) row[index] += gain * samples[base + index];
  }
}

// Filters `row` in place, causally. `filters` has `highpass`, `lowpass` and `notch` in hertz, where 0 is off.
function applyFilters(row, filters) {
  for (const [kind, frequency_hz] of Object.entries(filters)) {
    if (frequency_hz) applyBiquad(row, designBiquad(kind, frequency_hz));
  }
}

// Returns [b0, b1, b2, a1, a2] of a first-order high-pass, a second-order low-pass or a notch.
function designBiquad(kind, frequency_hz) {
  const k = Math.tan((Math.PI * frequency_hz) / rate_hz);
  if (kind === "highpass") return [1, -1, 0, k - 1, 0].map((value) => value / (1 + k));
  const damping = kind === "notch" ? k / 10 : k * Math.SQRT2;
  const numerator = kind === "notch" ? [1 + k * k, 2 * (k * k - 1), 1 + k * k] : [k * k, 2 * k * k, k * k];
  return [...numerator, 2 * (k * k - 1), 1 - damping + k * k].map((value) => value / (1 + damping + k * k));
}

function applyBiquad(row, [b0, b1, b2, a1, a2]) {
  let x1 = NaN;
  let x2, y1, y2;
  for (let index = 0; index < row.length; index++) {
    const x = row[index];
    if (Number.isNaN(x1)) {
      // Each segment starts in the steady state of its first value, so that a DC offset causes no transient.
      x1 = x2 = x;
      y1 = y2 = (x * (b0 + b1 + b2)) / (1 + a1 + a2);
    }
    const y = b0 * x + b1 * x1 + b2 * x2 - a1 * y1 - a2 * y2;
    row[index] = y;
    x2 = x1;
    x1 = x;
    y2 = y1;
    y1 = y;
  }
}
