// Persists the review: on the server or in localStorage automatically, and in a file on request.
import { downloadFile, getElement, renderPage, showStatus } from "#dom";
import { formatCount } from "#formatting";
import { fetchJson } from "#requests";
import { readFormat1Entries, serializeReview, validateReview } from "#review/file";
import { addLogListener, appendEntry, findConflicts, getEntries, getMetadata, isInStudy } from "#review/log";
import { mergeReview, resolveTarget } from "#review/log";
import { identities, study } from "#study";

const POLL_INTERVAL_MS = 2000;

let savedIds; // of the entries that are in a review.json
let saveError = null;

export function openReview() {
  savedIds = getEntryIds(validateReview(study.review));
  mergeReview(study.review);
  if (study.server) startServerStorage();
  else startBrowserStorage();
  window.addEventListener("beforeunload", (unloadEvent) => {
    document.activeElement?.blur(); // a field fires its change event only on blur
    if (getSaveStatus().level === "failed") unloadEvent.preventDefault();
  });
}

export function getSaveStatus() {
  const unsavedCount = getUnsavedEntries().length;
  if (study.server) {
    if (saveError) return { level: "failed", text: `Not saved: ${saveError}` };
    return unsavedCount
      ? { level: "saving", text: "Saving…" }
      : { level: "saved", text: "Saved in review.json" };
  }
  if (!unsavedCount) return { level: "saved", text: "No unsaved decisions" };
  if (saveError) return { level: "failed", text: `Not saved: ${saveError} Save review.json now.` };
  return { level: "kept", text: `${formatCount(unsavedCount, "change")} kept in this browser` };
}

export function downloadReview() {
  const review = serializeReview();
  // A partial review has another name, so that it cannot overwrite decisions on other recordings.
  const name = study.is_review_partial ? "review-part.json" : "review.json";
  downloadFile(name, JSON.stringify(review, null, 1) + "\n");
  if (study.is_review_partial) showStatus(`To add ${name} to review.json, load it on the served page.`);
  if (!study.server) savedIds = savedIds.union(getEntryIds(review));
}

// Merges a file's entries into the log, so that no entry is lost.
export async function importReview(file) {
  let review;
  try {
    review = validateReview(JSON.parse(await file.text()));
  } catch (error) {
    const cause = error instanceof SyntaxError ? "it is not a review" : error.message;
    return showStatus(`${file.name} was not loaded: ${cause}.`);
  }
  const fileIds = getEntryIds(review);
  const localEntries = getEntries().filter((entry) => !fileIds.has(entry.id));
  const added = mergeReview(review);
  if (!study.server) savedIds = savedIds.union(fileIds);
  const outsideCount = added.filter((entry) => !isInStudy(resolveTarget(entry))).length;
  const sentences = [
    `Loaded ${formatCount(added.length, "new action")}.`,
    outsideCount && `${outsideCount} concern other recordings.`,
    findConflicts(localEntries, added).length && "Where both decided one event, the later decision stands.",
  ];
  showStatus(sentences.filter(Boolean).join(" "));
}

function getEntryIds(review) {
  return new Set(review.actions.map((entry) => entry.id));
}

function getUnsavedEntries() {
  return getEntries().filter((entry) => !savedIds.has(entry.id));
}

// Returns accessors to a review in localStorage, which pass errors to `onError`.
// Each entry and each recording has its own key, so that tabs cannot overwrite each other's entries.
function createLocalStore(name, onError) {
  const prefix = `ictaflow-review-2:${name}:`;
  const readItems = (kind) =>
    Object.keys(localStorage)
      .filter((key) => key.startsWith(`${prefix}${kind}:`))
      .map((key) => JSON.parse(localStorage.getItem(key)));
  const writeItem = (key, value) => localStorage.setItem(prefix + key, JSON.stringify(value));
  return {
    // Merges only what concerns this page, since the store may hold other studies' entries.
    load: catchErrors(onError, () => {
      const entries = readItems("action");
      const outsideIds = getEntryIds({ actions: entries.filter((entry) => !entry.of && !isInStudy(entry)) });
      mergeReview({
        actions: entries.filter((entry) => !outsideIds.has(entry.of ?? entry.id)),
        recordings: Object.fromEntries(readItems("notes").filter(([identity]) => identities.has(identity))),
      });
    }),
    write: catchErrors(onError, (entries, changedIdentities = []) => {
      for (const entry of entries) writeItem(`action:${entry.id}`, entry);
      for (const identity of changedIdentities)
        writeItem(`notes:${identity}`, [identity, getMetadata(identity)]);
    }),
    remove: catchErrors(onError, (entries) => {
      for (const entry of entries) localStorage.removeItem(`${prefix}action:${entry.id}`);
    }),
  };
}

function catchErrors(onError, operation) {
  return (...values) => {
    try {
      operation(...values);
    } catch (error) {
      onError(error);
    }
  };
}

function startBrowserStorage() {
  const onError = (error) => (saveError = error.message);
  const store = createLocalStore(study.storage_name, onError);
  store.load();
  addLogListener(store.write);
  createLocalStore("portable", onError).load(); // release 0.4.0 had one store for all pages
  catchErrors(onError, () => mergeReview({ actions: readFormat1Entries() }))();
  window.addEventListener("storage", store.load);
}

// Posts every change at once. An entry stays in localStorage until the server has confirmed it.
function startServerStorage() {
  const onError = (error) => console.warn("localStorage is not available", error);
  const outbox = createLocalStore(study.server.storage_name, onError);
  let revision = study.server.revision;
  let hasMetadataChanged = false;
  let isSynchronising = false;

  // Another tab saved first. Local entries that conflict with its entries are undone, and can be redone.
  function mergeServerReview(review) {
    savedIds = getEntryIds(validateReview(review));
    const conflicts = findConflicts(getUnsavedEntries(), mergeReview(review));
    for (const entry of conflicts.toReversed()) appendEntry("undo", { of: entry.id });
    if (conflicts.length) showStatus("Another tab changed the same event first. Redo to keep your change.");
  }

  async function postReview() {
    const unsaved = getUnsavedEntries();
    const review = unsaved.length || hasMetadataChanged ? serializeReview() : null;
    hasMetadataChanged = false;
    const response = await fetchJson("review", { revision, review }).catch((error) => {
      hasMetadataChanged ||= Boolean(review);
      throw error;
    });
    if (response.review) {
      hasMetadataChanged ||= Boolean(review);
      mergeServerReview(response.review);
    } else {
      for (const entry of unsaved) savedIds.add(entry.id);
      outbox.remove(unsaved);
    }
    revision = response.revision;
  }

  async function synchroniseReview() {
    if (isSynchronising) return;
    isSynchronising = true;
    try {
      do await postReview();
      while (getUnsavedEntries().length || hasMetadataChanged);
      saveError = null;
    } catch (error) {
      saveError = error.message;
    }
    isSynchronising = false;
    if (getSaveStatus().text !== getElement("saving").textContent) renderPage();
  }

  outbox.load();
  outbox.remove(study.review.actions);
  addLogListener((entries, changedIdentities) => {
    hasMetadataChanged ||= changedIdentities.length > 0;
    outbox.write(entries.filter((entry) => !savedIds.has(entry.id)));
    if (entries.length) synchroniseReview();
  });
  setInterval(synchroniseReview, POLL_INTERVAL_MS);
  window.addEventListener("focus", synchroniseReview);
  synchroniseReview();
}
