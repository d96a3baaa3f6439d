"""`detect` through the command and the Python API, and the pages."""

import resource
import shutil
import time
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import edfio
import numpy as np

import ictaflow
from benchmarks.harness import (
    DETECTORS,
    measure_command,
    measure_cpu_s,
    measure_interleaved,
    print_header,
    print_row,
)
from benchmarks.stages import build_baseline_stages, simulate_scored_recordings
from ictaflow.datasets.simulation import CHANNEL_LISTS
from ictaflow.files import read_json, to_jsonable
from ictaflow.metrics.fold_metrics import compute_fold_metrics
from ictaflow.metrics.scored_stay import ScoredFile
from ictaflow.metrics.summary import ExperimentResults
from ictaflow.postprocessing import OperatingPoint
from ictaflow.report.contents import write_contents
from ictaflow.report.experiment import ExperimentReport
from ictaflow.report.page import render_report

_EXTRA_LABELS = [
    f"EEG {prefix}{index}-REF" for prefix in ("AF", "FC", "CP", "PO", "FT") for index in range(1, 10)
]


def _measure_detect(workspace, detector, path, *options, is_repeat=False):
    """Return the resource usage of `detect`. With `is_repeat`, the previous outputs are kept."""
    if not is_repeat:
        shutil.rmtree(workspace.directory / "detections", ignore_errors=True)
    model = detector if detector == "builtin" else workspace.get_model(detector)
    return measure_command("detect", model, path, "--out", workspace.directory / "detections", *options)


def benchmark_detect(workspace):
    stages, day_path = build_baseline_stages(workspace), workspace.get_recording(24 * 60, CHANNEL_LISTS[0])

    def measure_baseline():
        hour_s = sum(measure_cpu_s(stages[stage], 1) for stage in ("read", "descriptors", "vae", "booster"))
        return measure_command(module="benchmarks.baseline").cpu_s + 24 * hour_s

    def measure_detector(name):
        measure = partial(_measure_detect, workspace, name)
        measurements = {
            "baseline": measure_baseline,
            "auto": lambda: measure(day_path).cpu_s,
            "float32": lambda: measure(day_path, "--precision", "float32").cpu_s,
            "minute": lambda: measure(workspace.get_recording(1)).wall_s,
        }
        return measure_interleaved(measurements).values()

    title = "`detect`, a day of 23 channels"
    print_header(title, "Baseline, CPU s", "CPU s", "Ratio", "In float32", "Ratio", "A minute, wall s")
    for name in DETECTORS:
        baseline_s, auto_s, float32_s, minute_s = measure_detector(name)
        print_row(name, baseline_s, auto_s, baseline_s / auto_s, float32_s, baseline_s / float32_s, minute_s)


def benchmark_input_shapes(workspace):
    print_header("Python API, CPU s an hour", *DETECTORS)
    models = {name: ictaflow.load_model(workspace.get_model(name)) for name in DETECTORS}
    for labels, rate_hz in (
        (["C3-P3", "C4-P4"], 256),
        (CHANNEL_LISTS[1], 256),
        (CHANNEL_LISTS[1], 500),
        (CHANNEL_LISTS[1] + _EXTRA_LABELS, 500),
    ):
        path = workspace.get_recording(60, labels, rate_hz)
        times_s = [
            measure_cpu_s(partial(model.detect, path))
            if len(labels) > 2 or name == "channelwise"
            else "refused"
            for name, model in models.items()
        ]
        print_row(f"{len(labels)} channels, {rate_hz} Hz", *times_s)
    print_row(
        "19 channels, in one-minute files",
        *(60 * measure_cpu_s(partial(model.detect, workspace.get_recording(1))) for model in models.values()),
    )


def benchmark_commands(workspace):
    print_header("Command", "Result")
    print_row("`ictaflow --help`, wall s", min(measure_command("--help").wall_s for _ in range(3)))
    minute_path = workspace.get_recording(1)
    print_row(
        "`detect builtin` on a minute, wall s",
        min(_measure_detect(workspace, "builtin", minute_path).wall_s for _ in range(5)),
    )
    long_path = workspace.get_recording(72 * 60)
    usage = _measure_detect(workspace, "builtin", long_path)
    print_row("`detect builtin` on a 72-hour file, CPU s an hour", usage.cpu_s / 72)
    print_row("The same, peak MB", usage.peak_mb)
    one_core_s, two_cores_s = measure_interleaved(
        {
            cores: lambda cores=cores: (
                _measure_detect(workspace, "builtin", long_path, "--cores", cores).wall_s
            )
            for cores in (1, 2)
        }
    ).values()
    print_row("The same with `--cores 2`, times one core", one_core_s / two_cores_s)


def benchmark_stay(workspace):
    """Time five days in 120 consecutive files that contain the same hour."""
    directory = workspace.directory / "stay"
    directory.mkdir(exist_ok=True)
    content = bytearray(workspace.get_recording(60).read_bytes())

    def write_hour(hour):
        start = datetime(2021, 3, 2, 14, 23, 10) + timedelta(hours=hour)
        description = f"Startdate {start.strftime('%d-%b-%Y').upper()} X X X"
        content[88:184] = f"{description:<80}{start:%d.%m.%y%H.%M.%S}".encode()
        (directory / f"{hour}.edf").write_bytes(content)

    for hour in range(120):
        write_hour(hour)
    print_header("`detect builtin`, five days of 19 channels in 120 files", "CPU s", "Wall s", "Peak MB")
    print_row("To its summary", *_measure_detect(workspace, "builtin", directory))
    write_hour(120)
    print_row("Again after one more file", *_measure_detect(workspace, "builtin", directory, is_repeat=True))
    shutil.rmtree(directory)


def benchmark_stream(workspace):
    print_header("A stream in pieces of 0.25 s", "% of a core", "Longest delay, s")
    labels = CHANNEL_LISTS[1]
    for name, rate_hz in (("builtin", 256), ("builtin", 500), ("cnn-merged", 256)):
        model = ictaflow.load_model(name if name == "builtin" else workspace.get_model(name))
        microvolts = _read_microvolts(workspace.get_recording(60, labels, rate_hz))
        stream = model.stream(labels, rate_hz)
        chunks = np.split(microvolts, 4 * 3600, axis=1)
        cpu_s = measure_cpu_s(
            lambda stream=stream, chunks=chunks: [stream.push(chunk) for chunk in chunks], 1
        )
        print_row(f"`{name}`, 19 channels, {rate_hz} Hz", 100 * cpu_s / 3600, float(stream.delay_s))
    print_header("Resident MB of a `builtin` stream", "After a day", "After a week")
    stream = ictaflow.load_model("builtin").stream(labels, 256)
    microvolts = _read_microvolts(workspace.get_recording(60))
    resident_mb = []
    for _ in range(7 * 24):
        stream.push(microvolts)
        resident_mb.append(
            int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
        )
    print_row("Including the benchmark process", resident_mb[23], resident_mb[-1])


def _read_microvolts(path):
    return np.array([signal.data for signal in edfio.read_edf(path).signals], np.float32)


def write_day_with_events(workspace):
    """Return a day's recording, and a file of 100 events in it."""
    day_path = workspace.get_recording(24 * 60, CHANNEL_LISTS[0])
    events_path = workspace.directory / "events.tsv"
    rows = [f"{850 * index + 100}\t60\tsz\t{index / 100}\t86400\n" for index in range(100)]
    events_path.write_text("onset\tduration\teventType\tconfidence\trecordingDuration\n" + "".join(rows))
    return day_path, events_path


def benchmark_pages(workspace):
    print_header("Pages", "Result")
    print_row(
        "`review`, a day with 100 events, wall s",
        measure_command(
            "review", *write_day_with_events(workspace), "--out", workspace.directory / "review"
        ).wall_s,
    )
    manifest, folds = read_json(workspace.get_model("vae-trees") / "model.json"), []
    for person in range(23):
        scored_recordings = simulate_scored_recordings(44, 2.5, f"p{person}", np.random.default_rng(person))
        scored_files = [
            ScoredFile(recording, table.assign(score=table["raw_score"]), OperatingPoint("", 0.7, 0, 5), 2.5)
            for recording, table in scored_recordings
        ]
        fold_metadata = {"fold": f"p{person}", "evidence": {"simulated": "simulated"}, "unreadable": []}
        folds.append(to_jsonable(manifest | fold_metadata | compute_fold_metrics(scored_files, 0.5)))
    start_s, manifests = time.perf_counter(), {fold["fold"]: manifest for fold in folds}
    audit = read_json(workspace.directory / "models/data/audit.json")
    write_contents(
        workspace.directory / "report",
        audit,
        [ExperimentReport(ExperimentResults("vae-trees", folds), "", manifests, [])],
    )
    size_mb = len(render_report(workspace.directory / "report")) / 1e6
    print_row(
        "Report of 23 folds and 1,012 hours, wall s and MB",
        f"{time.perf_counter() - start_s:.1f}, {size_mb:.1f}",
    )
