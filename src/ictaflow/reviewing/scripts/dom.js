// DOM helpers, and the scheduling of rendering: text at once, and each canvas at most once per frame.

const renderers = { text: () => {}, eeg: () => {}, overview: () => {} };
const scheduledCanvases = new Set();

export function getElement(id) {
  return document.getElementById(id);
}

// String children become text nodes, never markup.
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function downloadFile(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  createElement("a", { href, download: name }).click();
}

export function setRenderers(callbacks) {
  Object.assign(renderers, callbacks);
}

export function scheduleDraw(canvasIds = ["eeg", "overview"]) {
  for (const id of canvasIds.filter((id) => !scheduledCanvases.has(id))) {
    scheduledCanvases.add(id);
    requestAnimationFrame(() => {
      scheduledCanvases.delete(id);
      renderers[id]();
    });
  }
}

export function renderPage() {
  renderers.text();
  scheduleDraw();
}

export function showStatus(message) {
  getElement("message").textContent = message;
}

export function runCommand(command) {
  showStatus("");
  command();
  renderPage();
}
