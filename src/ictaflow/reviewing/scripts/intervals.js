// Operations on intervals, each [start, end] in seconds.

export function isOverlapping([start, end], [otherStart, otherEnd]) {
  return start < otherEnd && otherStart < end;
}

export function sumDurations(intervals) {
  return intervals.reduce((sum, [start, end]) => sum + end - start, 0);
}

export function mergeIntervals(intervals) {
  const merged = [];
  for (const [start, end] of intervals.toSorted((a, b) => a[0] - b[0])) {
    const last = merged.at(-1);
    if (last && start <= last[1]) last[1] = Math.max(last[1], end);
    else merged.push([start, end]);
  }
  return merged;
}

export function clipIntervals(intervals, [low, high]) {
  return intervals
    .filter((interval) => isOverlapping(interval, [low, high]))
    .map(([start, end]) => [Math.max(start, low), Math.min(end, high)]);
}

export function subtractIntervals(intervals, removed) {
  return intervals.flatMap(([start, end]) => {
    const edges = [start, ...mergeIntervals(clipIntervals(removed, [start, end])).flat(), end];
    const remaining = [];
    for (let index = 0; index < edges.length; index += 2) remaining.push([edges[index], edges[index + 1]]);
    return remaining.filter(([low, high]) => low < high);
  });
}

export function shiftIntervals(intervals, shift_s) {
  return intervals.map(([start, end]) => [start + shift_s, end + shift_s]);
}

export function clamp(value, min, max) {
  return Math.max(min, Math.min(value, max));
}
