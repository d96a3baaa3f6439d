// The embedded study (see page.py), and conversions between two representations of time.
//
// An "interval" is [start, end] on a stay's timeline. A "part" is { recording, onset_s, offset_s }, in the time
// of the recording with that identity. Only parts are stored, since stays change when files are added or removed.
import { clipIntervals, shiftIntervals } from "#intervals";

const MIN_PART_S = 0.2;

export const study = JSON.parse(document.getElementById("study").textContent);
export const stays = study.stays;
export const recordings = stays.flatMap((stay) => stay.recordings);
export const identities = new Set(recordings.map((recording) => recording.identity));

export function findRecordingAt(stay, time_s) {
  return stay.recordings.findLast((recording) => recording.offset_s <= time_s) ?? stay.recordings[0];
}

export function findPartRecording(stay, part) {
  return stay.recordings.find((recording) => recording.identity === part.recording);
}

export function findStay(recording) {
  return stays.find((stay) => stay.recordings.includes(recording));
}

export function getExtent(recording) {
  return [recording.offset_s, recording.offset_s + recording.duration_s];
}

export function createPart(recording, { onset_s, offset_s }) {
  return { recording: recording.identity, onset_s, offset_s };
}

export function filterParts(parts, recording) {
  return parts.filter((part) => part.recording === recording.identity);
}

// Returns the interval of each of `parts` that lies in `stay`.
export function toIntervals(stay, parts) {
  return parts.flatMap((part) => {
    const recording = findPartRecording(stay, part);
    return recording ? shiftIntervals([[part.onset_s, part.offset_s]], recording.offset_s) : [];
  });
}

// Returns the part of `interval` in each recording, rounded to 0.01 s, with both edges in recorded time.
export function toParts(stay, interval) {
  // A file may extend a fraction of a second past the next file's offset.
  const firstIndex = stay.recordings.indexOf(findRecordingAt(stay, interval[0] + 1e-6));
  return stay.recordings.slice(firstIndex).flatMap((recording) => {
    const fileInterval = interval.map((time_s) => roundTime(time_s - recording.offset_s));
    const recorded = clipIntervals(recording.segments_s.map(roundInwards), fileInterval);
    const part = createPart(recording, { onset_s: recorded[0]?.[0], offset_s: recorded.at(-1)?.[1] });
    return part.offset_s - part.onset_s >= MIN_PART_S ? [part] : [];
  });
}

function roundTime(time_s) {
  return Math.round(time_s * 100) / 100;
}

function roundInwards([start, end]) {
  return [
    roundTime(roundTime(start) < start ? start + 0.01 : start),
    roundTime(roundTime(end) > end ? end - 0.01 : end),
  ];
}
