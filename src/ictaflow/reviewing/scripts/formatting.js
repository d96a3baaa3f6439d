// Times, counts and channel names as text.
import { findRecordingAt } from "#study";

export const DAY_S = 86400;
const DATE_FORMAT = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });

// Returns seconds since 1970 on the recorder's clock, or `time_s` itself if the clock is unknown.
export function toClockSeconds(stay, time_s) {
  const { start, offset_s } = findRecordingAt(stay, time_s);
  return start ? Date.parse(start.slice(0, 23) + "Z") / 1000 + time_s - offset_s : time_s;
}

function toDate(stay, time_s) {
  return new Date(Math.round(1000 * toClockSeconds(stay, time_s)));
}

export function formatClock(stay, time_s) {
  return (stay.recordings[0].start ? "" : "+") + toDate(stay, time_s).toISOString().slice(11, 19);
}

export function formatDay(stay, time_s) {
  if (stay.recordings[0].has_date) return DATE_FORMAT.format(toDate(stay, time_s));
  const getDayIndex = (time) => Math.floor(toClockSeconds(stay, time) / DAY_S);
  return `day ${getDayIndex(time_s) - getDayIndex(0) + 1}`;
}

export function formatDate(stay, time_s) {
  const year = stay.recordings[0].has_date ? ` ${toDate(stay, time_s).getUTCFullYear()}` : "";
  return formatDay(stay, time_s) + year;
}

export function formatDuration(duration_s) {
  if (duration_s < 600) return `${Math.round(duration_s)} s`;
  return duration_s < 7200 ? `${Math.round(duration_s / 60)} min` : `${(duration_s / 3600).toFixed(1)} h`;
}

export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatChannel(name) {
  return name.replaceAll("FP", "Fp").replaceAll("Z", "z");
}
