"""Small studies to review, and drivers for the page in a browser and in Node.js."""

import csv
import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import ictaflow
from ictaflow.datasets.cohort import read_corpus
from support.recordings import make_noise, write_edf

# Runs the page's modules without a browser. Reads {study, reviewer, steps} and prints the session's result.
SESSION_SCRIPT = """
import { readFileSync } from "node:fs";
import { registerHooks } from "node:module";

const { scripts, study, reviewer, steps } = JSON.parse(readFileSync(0, "utf8"));
registerHooks({
  resolve: (name) => ({ url: `${scripts}/${name.slice(1)}.js`, format: "module", shortCircuit: true }),
});
const elements = { study: { textContent: study }, page: { value: "10" }, order: { value: "time" }, message: {} };
globalThis.document = { getElementById: (id) => elements[id] };
const editing = await import("#editing");
const { getEvents } = await import("#review/events");
const { serializeReview, validateReview } = await import("#review/file");
const { mergeReview, setReviewer } = await import("#review/log");
const { buildExportPlan, formatTable } = await import("#review/table");
const { selectEvent, view } = await import("#view");
const { stays } = await import("#study");

const commands = {
  ...editing,
  select: (origin, onset_s) =>
    selectEvent(getEvents().find((event) => event.origin === origin && event.interval[0] === onset_s)),
  selectIndex: (index) => selectEvent(getEvents()[index % getEvents().length]),
  add(onset_s, offset_s) {
    Object.assign(view, { stay: stays[0], markedInterval: [onset_s, offset_s] });
    editing.addSeizure();
  },
  decideAll(verdict) {
    for (const event of getEvents().filter((event) => event.verdict === "undecided")) {
      selectEvent(event);
      editing.setVerdict(verdict);
    }
  },
};
mergeReview(validateReview(JSON.parse(study).review));
setReviewer(reviewer);
for (const [name, ...values] of steps) commands[name](...values);
const events = getEvents().map(({ origin, interval, verdict }) => [origin, ...interval, verdict]);
console.log(JSON.stringify({ review: serializeReview(), table: formatTable(buildExportPlan(false)), events }));
"""


def extract_study_json(html):
    return html.partition('type="application/json">')[2].partition("</script>")[0]


class StudyFixture:
    """The directories of the recordings, their detections and the review."""

    def __init__(self, root):
        self.directory = root / "recordings"
        self.detections_directory = root / "detections"
        self.output_directory = root / "review"

    def add_recording(self, name, events=(), duration_s=200, seed=0, signals=None, **header):
        """Write a recording and, unless `events` is None, its detections."""
        signals = signals or {
            "C3-P3": make_noise(duration_s, seed),
            "C4-P4": make_noise(duration_s, seed + 1000),
        }
        write_edf(self.directory / name, signals, **header)
        if events is not None:
            self.write_detections(
                name, events, header["stamps"][-1] + 1 if "stamps" in header else duration_s
            )

    def write_detections(self, name, events, duration_s=200):
        """Write events, each (onset, offset, confidence), as any SzCORE detector would."""
        rows = [f"{onset}\t{offset - onset}\tsz\t{confidence}" for onset, offset, confidence in events]
        lines = [f"{row}\t{duration_s}\n" for row in rows or [f"0\t{duration_s}\tbckg\tn/a"]]
        path = self.detections_directory / name.replace(".edf", "_events.tsv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("onset\tduration\teventType\tconfidence\trecordingDuration\n" + "".join(lines))

    def write_labels(self, *rows):
        (self.directory / "seizures.csv").write_text(
            "\n".join(["file,person,onset_s,offset_s", *rows]) + "\n"
        )

    def build_page(self):
        return ictaflow.review(self.directory, self.detections_directory, out=self.output_directory).as_uri()

    def start_server(self):
        return ictaflow.serve_review(
            self.directory, self.detections_directory, out=self.output_directory, port=0
        )

    @contextmanager
    def start_server_process(self, port=0):
        """Yield `ictaflow review --serve` as a process, and its address."""
        arguments = [
            "review",
            self.directory,
            self.detections_directory,
            "--out",
            self.output_directory,
            "--serve",
            "--port",
            str(port),
        ]
        command = [sys.executable, "-m", "ictaflow", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process, process.stdout.readline().split()[-1]
            finally:
                process.kill()

    def run_session(self, *steps, reviewer="CD"):
        """Rebuild the page, run `steps` on its modules in Node.js, save, export, and return the events."""
        page = ictaflow.review(
            self.directory, self.detections_directory, out=self.output_directory
        ).read_text()
        request = {
            "scripts": (Path(ictaflow.__file__).parent / "reviewing/scripts").as_uri(),
            "study": extract_study_json(page),
            "reviewer": reviewer,
            "steps": steps,
        }
        command = ["node", "--input-type=module", "--eval", SESSION_SCRIPT]
        output = subprocess.run(
            command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True
        )
        result = json.loads(output.stdout)
        (self.output_directory / "review.json").write_text(json.dumps(result["review"]))
        (self.directory / "seizures.csv").write_text(result["table"])
        return [tuple(event) for event in result["events"]]

    def read_table(self):
        """Return the label rows of seizures.csv as tuples, with the times as numbers."""
        with (self.directory / "seizures.csv").open(encoding="utf-8-sig", newline="") as file:
            _, *rows = (row for row in csv.reader(file) if "review unfinished" not in row)
        return [(*row[:2], *(float(cell) if cell else None for cell in row[2:4]), *row[4:]) for row in rows]

    def read_review(self):
        return json.loads((self.output_directory / "review.json").read_text())

    def read_corpus(self):
        corpus = read_corpus(self.directory)
        assert corpus.problems == []
        return corpus

    def read_seizures(self):
        """Return the labelled files' seizures, once `check` has found no problem."""
        return {
            recording.name: [seizure[:2] for seizure in recording.seizures]
            for recording in self.read_corpus().recordings
        }


class ReviewTab:
    def __init__(self, page):
        self.page = page

    def open(self, url):
        self.page.goto(url)
        self.page.wait_for_selector("#eeg[data-loaded]")
        return self

    def open_without_polling(self, url):
        """Open a served page that polls only when it saves or gains the focus."""
        self.page.add_init_script("window.setInterval = () => {}")
        self.open(url).page.wait_for_load_state("networkidle")
        return self

    @contextmanager
    def delay_poll(self):
        """Trigger a poll, and delay its request until the block ends."""
        delayed_routes = []
        self.page.route("**/review?*", lambda route: delayed_routes.append(route), times=1)
        deadline = time.monotonic() + 20
        while not delayed_routes:
            assert time.monotonic() < deadline, "the page does not poll when it gains the focus"
            self.page.evaluate("window.dispatchEvent(new Event('focus'))")
        yield
        delayed_routes[0].continue_()

    def press(self, keys):
        for key in keys.split():
            self.page.keyboard.press(key)

    def fill_field(self, field, text):
        self.page.fill(field, text)
        self.page.press(field, "Enter")

    def get_text(self, selector):
        return self.page.inner_text(selector)

    def list_events(self):
        """Return the list's items as "22:00:20 10 s accepted"."""
        items = self.page.eval_on_selector_all(
            "#events li", "items => items.map((item) => [item.firstChild.textContent, item.className])"
        )
        return [f"{text.split(maxsplit=2)[2].replace(' ·', '')} {verdict}" for text, verdict in items]

    def get_point(self, canvas, fraction):
        """Return the coordinates of a `fraction` of the interval that a canvas shows."""
        box = self.page.locator(canvas).bounding_box()
        labels_px = 72
        return box["x"] + labels_px + fraction * (box["width"] - labels_px), box["y"] + box["height"] / 2

    def wait_for_eeg(self, start_s):
        self.page.wait_for_selector(f"#eeg[data-start='{start_s}'][data-loaded=true]")

    def wait_until_saved(self):
        self.page.wait_for_selector("#saving.saved")

    def download_file(self, button, target):
        with self.page.expect_download() as download:
            self.page.click(button)
        shutil.copy(download.value.path(), target)
        return target

    def export_table(self, directory, *choices):
        """Check the `choices`, save the export in `directory`, and return the dialog's text."""
        self.press("x")
        for choice in choices:
            self.page.check(choice)
        if self.page.locator("#save-table").count():
            self.page.click("#save-table")
            self.page.wait_for_selector("#export-result:not(:empty)")
        else:
            self.download_file("#download-table", directory / "seizures.csv")
        dialog_text = self.get_text("#export-dialog")
        self.press("Escape")
        return dialog_text


def review_in_browser(browser, path, detections, out, is_seizure=lambda file, onset_s, offset_s: True):
    """Decide every event on the served page, and save seizures.csv in the directory `path`."""
    with ictaflow.serve_review(path, detections, out=out, port=0) as server, browser.new_page() as page:
        tab = ReviewTab(page).open(server.url)
        while page.locator("#events .undecided").count():
            file, onset_s, offset_s = page.evaluate(
                """async () => {
                    const { stay, parts: [part] } = (await import("#view")).getSelectedEvent();
                    return [(await import("#study")).findPartRecording(stay, part).file, part.onset_s, part.offset_s];
                }"""
            )
            tab.press("a" if is_seizure(file, onset_s, offset_s) else "r")
        tab.wait_until_saved()
        assert "It passes ictaflow check" in tab.export_table(path)
