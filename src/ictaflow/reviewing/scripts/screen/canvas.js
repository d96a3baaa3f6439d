// The colours, time axis and drawing primitives of both canvases.
export const LABEL_WIDTH_PX = 72;

export const COLOURS = {
  undecided: "#d9731a",
  accepted: "#1d8a4e",
  rejected: "#7d8594",
  labelled: "#7a4cc2",
  accent: "#1f6699",
  text: "#1c2430",
  muted: "#596273",
};

// Returns the conversions between seconds and pixels for a canvas that shows an interval.
export function createTimeAxis(canvas, [start, end]) {
  const pixelsPerSecond = (canvas.clientWidth - LABEL_WIDTH_PX) / (end - start);
  return {
    toX: (time_s) => LABEL_WIDTH_PX + (time_s - start) * pixelsPerSecond,
    toTime: (x) => start + (x - LABEL_WIDTH_PX) / pixelsPerSecond,
    pixelsPerSecond,
  };
}

// Clears a canvas, and returns its time axis for `interval` with drawing functions in CSS pixels.
export function createPainter(canvas, interval) {
  const { clientWidth: width, clientHeight: height } = canvas;
  // The bitmap must match the device pixels exactly, or fractional display scaling blurs the traces.
  const { left, right, top, bottom } = canvas.getBoundingClientRect();
  canvas.width = Math.round(right * devicePixelRatio) - Math.round(left * devicePixelRatio);
  canvas.height = Math.round(bottom * devicePixelRatio) - Math.round(top * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  const axis = createTimeAxis(canvas, interval);

  function fillRect(colour, ...bounds) {
    context.fillStyle = colour;
    context.fillRect(...bounds);
  }

  function fillInterval(colour, [start, end], y, rectHeight, minWidth = 2) {
    const startX = Math.max(axis.toX(start), -minWidth);
    const endX = Math.min(axis.toX(end), width + minWidth);
    if (startX <= endX) fillRect(colour, startX, y, Math.max(minWidth, endX - startX), rectHeight);
  }

  function fillText(colour, text, x, y) {
    context.fillStyle = colour;
    context.fillText(text, x, y);
  }

  // Draws text on a background, and returns its width.
  function drawBadge(background, colour, text, x, y) {
    const badgeWidth = context.measureText(text).width + 10;
    fillRect(background, x, y - 8, badgeWidth, 16);
    fillText(colour, text, x + 5, y);
    return badgeWidth;
  }

  return { ...axis, context, width, height, fillRect, fillInterval, fillText, drawBadge };
}
