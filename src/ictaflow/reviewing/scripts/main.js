// The entry point.
import { createElement, getElement, renderPage, scheduleDraw, setRenderers } from "#dom";
import { bindKeyboard } from "#input/commands";
import { bindControls } from "#input/controls";
import { bindPointer } from "#input/pointer";
import { addLogListener } from "#review/log";
import { openReview } from "#review/storage";
import { drawEeg } from "#screen/eeg";
import { bindExportDialog, renderExportDialog } from "#screen/export";
import { drawOverview } from "#screen/overview";
import { renderPanels } from "#screen/panels";
import { restoreSettings } from "#settings";
import { requestBlocks } from "#traces";
import { getPageInterval, showFirstEvent, view } from "#view";

function renderText() {
  requestBlocks(view.stay, getPageInterval()); // without waiting for the next frame
  renderPanels();
  renderExportDialog();
}

function startPage() {
  restoreSettings();
  bindControls();
  bindKeyboard();
  bindPointer();
  bindExportDialog();
  showFirstEvent();
  setRenderers({ text: renderText, eeg: drawEeg, overview: drawOverview });
  addLogListener((newEntries) => {
    if (newEntries.length) return renderPage();
    scheduleDraw(["overview"]); // only the viewed time has changed
    renderExportDialog();
  });
  new ResizeObserver(() => scheduleDraw()).observe(getElement("eeg"));
  renderPage();
}

try {
  openReview();
} catch (error) {
  const message = `review.json cannot be opened, since ${error.message}. It is left unchanged.`;
  document.body.replaceChildren(createElement("p", { id: "fatal-error" }, message));
}
if (!getElement("fatal-error")) startPage();
