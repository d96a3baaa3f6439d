"""The served review on a simulated stay of 72 hours. `python -m benchmarks.review [MODEL]` runs it alone."""

import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.harness import Workspace, measure_command, print_header, print_row

_HOUR_COUNT = 72
_NAVIGATION_COUNT = 60
# Returns the milliseconds from requesting an EEG page until the frame after it is drawn.
_NAVIGATE_SCRIPT = """async (seconds) => {
    const { showPage } = await import("#view");
    const { runCommand } = await import("#dom");
    const { dataset } = document.getElementById("eeg");
    const startMs = performance.now();
    runCommand(() => showPage(seconds));
    do await new Promise(requestAnimationFrame);
    while (dataset.start !== String(seconds) || dataset.loaded !== "true");
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now() - startMs;
}"""
_COUNT_TILES_SCRIPT = """async () => {
    return (await import("#screen/overview")).loadedTileNames.size;
}"""


def write_stay(workspace):
    """Return a directory of consecutive hour-long files. Each contains the same simulated hour."""
    hour_bytes = workspace.get_recording(60).read_bytes()
    directory = workspace.directory / "stay"
    directory.mkdir(exist_ok=True)
    for index in range(_HOUR_COUNT):
        start = datetime(2021, 3, 2, 9) + timedelta(hours=index)
        recording_field = f"Startdate {start:%d-%b-%Y} X X ictaflow-simulated".ljust(80)
        fields = f"{recording_field}{start:%d.%m.%y%H.%M.%S}".encode()
        (directory / f"{index:02}.edf").write_bytes(hour_bytes[:88] + fields + hour_bytes[184:])
    return directory


def benchmark_served_review(workspace, model="builtin"):
    print_header(f"`review --serve` on {_HOUR_COUNT} hours in {_HOUR_COUNT} files", "Result")
    stay_directory = write_stay(workspace)
    detections_directory = workspace.directory / "stay-detections"
    output_directory = workspace.directory / "stay-review"
    measure_command("detect", model, stay_directory, "--out", detections_directory)
    arguments = [sys.executable, "-m", "ictaflow", "review", stay_directory, detections_directory]
    arguments += ["--out", output_directory, "--serve", "--port", "0"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        start_s = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                print_row("From the command to its address, wall s", time.perf_counter() - start_s)
                measure_page(page, url)
                status = Path(f"/proc/{server.pid}/status").read_text()
                print_row("The server's peak, MB", int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024)
            finally:
                server.kill()
    for directory in (stay_directory, detections_directory, output_directory):
        shutil.rmtree(directory)


def measure_page(page, url):
    start_s = time.perf_counter()
    page.goto(url)
    page.wait_for_selector("#eeg[data-loaded=true]")
    print_row("From the address to the first EEG, wall s", time.perf_counter() - start_s)
    rng = random.Random(0)

    def measure_navigation(phase):
        times_ms = [
            float(page.evaluate(_NAVIGATE_SCRIPT, rng.randrange(_HOUR_COUNT * 3600 - 60)))
            for _ in range(_NAVIGATION_COUNT)
        ]
        result = f"{statistics.median(times_ms):.0f}, {max(times_ms):.0f}"
        print_row(f"To a random page {phase}: median and slowest of {_NAVIGATION_COUNT}, ms", result)

    measure_navigation("while the spectrogram fills in")
    while page.evaluate(_COUNT_TILES_SCRIPT) < _HOUR_COUNT:
        time.sleep(0.5)
    print_row("From the address to the whole spectrogram, wall s", time.perf_counter() - start_s)
    measure_navigation("afterwards")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        benchmark_served_review(Workspace(Path(temporary)), *sys.argv[1:])
