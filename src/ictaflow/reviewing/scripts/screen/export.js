// The export dialog, which previews seizures.csv and then saves or downloads it.
import { createElement, downloadFile, getElement, runCommand } from "#dom";
import { setRecordingAttributes, setStayPerson } from "#editing";
import { formatCount, formatDuration } from "#formatting";
import { isOverlapping, mergeIntervals, subtractIntervals, sumDurations } from "#intervals";
import { fetchJson } from "#requests";
import { getEvents, needsDecision } from "#review/events";
import { getMetadata, getState } from "#review/log";
import { buildExportPlan, formatTable, isManuallyRead } from "#review/table";
import { recordings, study } from "#study";

const dialog = getElement("export-dialog");

const buildCurrentPlan = () => buildExportPlan(getElement("replace-labels").checked);
const mergeRowIntervals = (rows) => mergeIntervals(rows.map(({ onset_s, offset_s }) => [onset_s, offset_s]));
const getSeizureIntervals = ({ seizures }) => mergeRowIntervals(seizures);

function subtractReadTime(recording, intervals = recording.segments_s) {
  return subtractIntervals(intervals, getMetadata(recording.identity).read_s);
}

function getUnanalysedIntervals({ segments_s, unanalysed_s }) {
  return subtractIntervals(segments_s, subtractIntervals(segments_s, unanalysed_s));
}

export function openExportDialog() {
  getElement("keep-labels").checked = true;
  getElement("export-result").textContent = "";
  dialog.showModal();
  renderExportDialog();
}

export function renderExportDialog() {
  if (!dialog.open) return;
  const plan = buildCurrentPlan();
  const included = plan.filter(({ exclusionReason }) => !exclusionReason);
  const personCount = new Set(included.map(({ person }) => person)).size;
  const seizures = included.flatMap(getSeizureIntervals);
  getElement("export-summary").textContent =
    `${formatCount(included.length, "recording")} of ${formatCount(personCount, "person")}, with ` +
    `${formatCount(seizures.length, "seizure")} (${formatDuration(sumDurations(seizures))}).`;
  const warningItems = formatWarnings(plan).map((text) => createElement("li", {}, text));
  getElement("export-warnings").replaceChildren(...warningItems);
  getElement("label-choice").hidden = !recordings.some(({ labels }) => labels);
  const wouldLoseLabels = study.label_problems.length > 0 && !getElement("without-unread-labels").checked;
  const isBlocked = !included.length || wouldLoseLabels;
  for (const button of dialog.querySelectorAll("[data-exports]")) button.disabled = isBlocked;
  // Rows are created once and then updated, so that a field keeps the focus.
  const tableBody = getElement("export-files");
  if (!tableBody.children.length) tableBody.append(...plan.map(createRow));
  plan.forEach((filePlan, index) => renderRow(tableBody.children[index], filePlan));
}

function formatWarnings(plan) {
  const reviewed = plan.filter(({ recording, exclusionReason }) => recording && !exclusionReason);
  const unlabelled = reviewed.map(({ recording }) => recording).filter(({ labels }) => !labels);
  const unread_s = sumDurations(unlabelled.flatMap((recording) => subtractReadTime(recording)));
  const unreadUnanalysed_s = sumDurations(
    unlabelled.flatMap((recording) => subtractReadTime(recording, getUnanalysedIntervals(recording))),
  );
  const undecidedCount = getEvents().filter(needsDecision).length;
  const excludedCount = plan.filter(({ exclusionReason }) => exclusionReason).length;
  const guessCount = recordings.filter(
    ({ identity, is_person_guessed }) => is_person_guessed && !getState().recordings.get(identity)?.person,
  ).length;
  return [
    undecidedCount &&
      `${formatCount(undecidedCount, "event")} still undecided. A file with one is left out, or keeps its existing labels.`,
    excludedCount &&
      `${formatCount(excludedCount, "file")} left out as unlabelled, so not counted as seizure-free.`,
    guessCount &&
      `The person of ${formatCount(guessCount, "file")} is a guess. Check it, since folds are by person.`,
    unread_s >= 1 && `${formatDuration(unread_s)} that nobody has read will count as background.`,
    unreadUnanalysed_s >= 1 &&
      `Of that, the detector did not analyse ${formatDuration(unreadUnanalysed_s)} either.`,
    ...formatLabelWarnings(reviewed),
    ...study.label_problems.map((problem) => `Existing labels could not be read: ${problem}`),
  ].filter(Boolean);
}

function formatLabelWarnings(filePlans) {
  const sumBackgroundTime = (getRows) =>
    sumDurations(
      filePlans.flatMap((plan) =>
        subtractIntervals(mergeRowIntervals(getRows(plan)), getSeizureIntervals(plan)),
      ),
    );
  const lostLabel_s = sumBackgroundTime(({ recording }) => recording.labels ?? []);
  const lostAccepted_s = sumBackgroundTime(({ covered }) => covered);
  const coveredCount = filePlans.flatMap(({ covered }) => covered).length;
  const rejected = getEvents().filter(({ verdict, origin }) => verdict === "rejected" && origin !== "label");
  const overlapsRejection = ({ stay, interval }) =>
    rejected.some((event) => event.stay === stay && isOverlapping(event.interval, interval));
  const conflictCount = getEvents().filter(
    (event) => event.verdict === "labelled" && overlapsRejection(event),
  ).length;
  return [
    lostLabel_s >= 0.5 &&
      `${formatDuration(lostLabel_s)} that the existing labels call seizure will become background.`,
    coveredCount &&
      `Existing labels are exported unchanged in place of ${formatCount(coveredCount, "accepted event")}` +
        (lostAccepted_s >= 0.5 ? `, of which ${formatDuration(lostAccepted_s)} will be background` : "") +
        ". To use your edges, type or comment, reject or edit the label.",
    conflictCount &&
      !getElement("replace-labels").checked &&
      `You rejected events within ${formatCount(conflictCount, "existing label")}. Labels stay until you reject them too.`,
  ];
}

function createRow({ file, recording }) {
  const cells = [file, "", "", "", "", "", ""].map((textContent) => createElement("td", { textContent }));
  const row = createElement("tr", {}, ...cells);
  if (!recording) return row;
  const personField = createElement("input", { type: "text", size: 12, ariaLabel: `Person of ${file}` });
  personField.onchange = () => runCommand(() => setStayPerson(recording, personField.value));
  row.cells[1].append(personField);
  row.cells[6].append(createElement("span"));
  if (!recording.is_analysed) {
    const checkbox = createElement("input", { type: "checkbox" });
    checkbox.onchange = () => {
      const attributes = { read_by_eye: checkbox.checked, read_until_s: recording.duration_s };
      runCommand(() => setRecordingAttributes([recording], "read by eye", attributes));
    };
    row.cells[6].append(createElement("label", {}, checkbox, "I have read it all"));
  }
  return row;
}

function renderRow(row, filePlan) {
  const { recording, person, exclusionReason, undecided } = filePlan;
  const [, personCell, seizureCell, undecidedCell, unanalysedCell, unreadCell, outcomeCell] = row.cells;
  const formatTotal = (intervals) =>
    sumDurations(intervals) < 0.5 ? "" : formatDuration(sumDurations(intervals));
  const seizureCount = getSeizureIntervals(filePlan).length;
  let outcome = (seizureCount ? "with seizures" : "seizure-free") + (recording ? "" : ", as labelled before");
  if (exclusionReason) outcome = `left out: ${exclusionReason}`;
  row.className = exclusionReason ? "excluded" : "";
  seizureCell.textContent = seizureCount || "";
  if (!recording) {
    personCell.textContent = person;
    outcomeCell.textContent = outcome;
    return;
  }
  personCell.firstChild.value = person;
  undecidedCell.textContent = undecided.length || "";
  unanalysedCell.textContent = formatTotal(getUnanalysedIntervals(recording));
  unreadCell.textContent = formatTotal(subtractReadTime(recording));
  outcomeCell.firstChild.textContent = outcome;
  for (const checkbox of outcomeCell.querySelectorAll("input")) checkbox.checked = isManuallyRead(recording);
}

function downloadTable() {
  downloadFile(
    study.is_table_partial ? "seizures-part.csv" : "seizures.csv",
    formatTable(buildCurrentPlan()),
  );
  getElement("export-result").textContent = study.is_table_partial
    ? "seizures-part.csv lists only this recording. To update the directory's table, save the review, " +
      "load it on the served page (--serve), and export there."
    : "Put seizures.csv in the directory of recordings. If a table is there already, rename that first.";
}

async function saveTableOnServer() {
  const table = formatTable(buildCurrentPlan());
  const response = await fetchJson("export", { table }).catch((error) => ({
    message: `Not exported: ${error.message}`,
  }));
  getElement("export-result").textContent = response.message;
}

export function bindExportDialog() {
  dialog.onchange = renderExportDialog;
  dialog.onkeydown = ({ key, repeat, target }) => {
    const isShortcut = key.toLowerCase() === "x" && !repeat && !target.matches("input[type=text]");
    if (isShortcut) getElement("download-table").click();
  };
  getElement("download-table").onclick = downloadTable;
  if (study.server) getElement("save-table").onclick = saveTableOnServer;
  getElement("common-person").onchange = ({ target }) => {
    const person = target.value.trim();
    if (person) runCommand(() => setRecordingAttributes(recordings, "person", { person }));
    target.value = "";
  };
}
