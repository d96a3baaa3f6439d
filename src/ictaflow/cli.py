"""The `ictaflow` command: each subcommand's options and printed output."""

import json
import math
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ictaflow import api, process
from ictaflow.errors import UserError, format_error
from ictaflow.files import to_jsonable
from ictaflow.formatting import format_count, format_truncated
from ictaflow.progress import show_progress

if TYPE_CHECKING:
    from ictaflow.inference.model import ModelSpec

_MAX_SHOWN_LABELS = 20

Device = StrEnum("Device", ["auto", "cpu", "cuda"])
Precision = StrEnum("Precision", ["auto", "float32"])
ModelArgument = Annotated[str, Argument(metavar="MODEL", help="builtin, or a saved model's directory.")]
DataArgument = Annotated[list[Path], Argument(help="Directories of labelled recordings, as for check.")]
OutOption = Annotated[Path, Option(metavar="DIR", help="Output directory.")]
NewModelOption = Annotated[Path, Option(metavar="NEW_MODEL", help="A new directory for the copy.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
TestOption = Annotated[list[str] | None, Option(metavar="DATA", help="A corpus used only for testing.")]
ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="Settings, as in config.yaml.")]
DetectorOption = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="The custom detector that fitted the model.")
]

app = typer.Typer(
    help="Patient-independent seizure detection in long-term EEG. Research software, not a medical device.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = sys.argv[1:]
    snakemake_args: list[str] = []
    if arguments[:1] != ["run"]:  # each process handles one file at a time; idle pool threads would busy-wait
        process.configure_process(threads=1)
    elif "--" in arguments:
        separator_index = arguments.index("--")
        arguments, snakemake_args = arguments[:separator_index], arguments[separator_index + 1 :]
    try:
        app(arguments, prog_name="ictaflow", obj=snakemake_args)
    except (UserError, OSError) as error:
        sys.exit(f"error: {format_error(error)}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. This needs the full install: pip install .")
    except KeyboardInterrupt:
        sys.exit(130)


@app.command()
def detect(
    model: ModelArgument,
    paths: Annotated[list[Path], Argument(help="Recordings, or directories of them.")],
    out: OutOption,
    threshold: Annotated[
        float | None, Option(metavar="T", help="Override the model's threshold. Lower is more sensitive.")
    ] = None,
    follow: Annotated[
        bool, Option("--follow", help="Watch for growing and new files; print events as JSON lines.")
    ] = False,
    cores: Annotated[int, Option(min=1, metavar="N", help="Number of worker processes.")] = 1,
    edf_annotations: Annotated[
        bool, Option("--edf-annotations", help="Also write EDF+ annotations.")
    ] = False,
    device: Device = Device.auto,
    precision: Annotated[Precision, Option(help="auto is bfloat16 on a CPU that has it.")] = Precision.auto,
    detector: DetectorOption = None,
) -> None:
    """Find seizures in new recordings."""
    from ictaflow.inference.model import ModelSpec
    from ictaflow.training.settings import Hardware

    show_progress()
    message_stream = sys.stderr if follow else sys.stdout  # with --follow, stdout holds only JSON
    print(_describe_saved_model(model), file=message_stream, flush=True)
    if threshold is not None:
        print(f"This run uses a threshold of {threshold:g} instead.", file=message_stream, flush=True)
    spec = ModelSpec(model, Hardware(device.value, precision.value), detector, threshold)
    if follow:
        _follow_until_signal(spec, paths, out, edf_annotations)
    else:
        _detect_batch(spec, paths, out, cores, edf_annotations)
    process.exit_immediately()


def _detect_batch(spec: ModelSpec, paths: list[Path], out: Path, cores: int, edf_annotations: bool) -> None:
    from ictaflow.detection.batch import detect_files
    from ictaflow.detection.overview import EVENTS_NAME, SUMMARY_NAME

    failure_count = 0
    for outcome in detect_files(spec, paths, out, cores, edf_annotations):
        if outcome.error:
            failure_count += 1
            print(f"error: {outcome.error}", file=sys.stderr, flush=True)
            continue
        for note in outcome.notes:
            print(f"note: {outcome.recording}: {note}")
        totals = f"{format_count(outcome.events, 'event')}, {round(outcome.unanalysed_s, 1):g} s unanalysed"
        print(f"{outcome.recording}: {totals} -> {outcome.events_file}", flush=True)
    if overview_paths := [str(out / name) for name in (SUMMARY_NAME, EVENTS_NAME) if (out / name).exists()]:
        print(f"All results in this directory: {' and '.join(overview_paths)}", flush=True)
    if failure_count:
        raise UserError(f"{failure_count} of the inputs could not be analysed")


def _follow_until_signal(spec: ModelSpec, paths: list[Path], out: Path, edf_annotations: bool) -> None:
    from ictaflow.detection.follow import follow_recordings

    stop = threading.Event()

    def request_stop(signal_number: int, _: object) -> None:
        stop.set()
        signal.signal(signal_number, signal.SIG_DFL)  # a second Ctrl-C exits without writing the outputs

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_stop)
    follow_recordings(spec.load(), paths, out, edf_annotations, lambda line: print(line, flush=True), stop)


@app.command()
def review(
    path: Annotated[Path, Argument(help="The file or directory that was given to detect.")],
    detections: Annotated[Path, Argument(help="The output directory of detect.")],
    out: OutOption,
    serve: Annotated[
        bool, Option("--serve", help="Serve the page with the full EEG, instead of writing a portable page.")
    ] = False,
    port: Annotated[
        int | None, Option(metavar="N", help="The port to serve on. [default: 8765, or the next free one]")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Accept, reject, adjust and add seizures in a browser, and export them as labels."""
    if port is not None and not serve:
        raise UserError("--port needs --serve")
    if not serve:
        print(f"Open {api.review(path, detections, out=out, config=config)}")
        return
    server = api.serve_review(path, detections, out=out, port=port, config=config)
    with server, suppress(KeyboardInterrupt):
        for error in server.errors:
            print(f"not shown: {error}", file=sys.stderr)
        print(f"Open {server.url}\nEvery change is saved to {server.file}. Stop with Ctrl-C.", flush=True)
        server.wait()


@app.command()
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    out: OutOption,
    as_json: JsonOption = False,
    strangers: Annotated[
        bool, Option("--strangers", help="Equal ids in different corpora are different persons.")
    ] = False,
    config: ConfigOption = None,
    device: Device = Device.auto,
    precision: Precision = Precision.auto,
    detector: DetectorOption = None,
) -> None:
    """Test a saved model on labelled recordings of persons unseen in training."""
    show_progress()
    loaded_model = api.load_model(model, device=device.value, precision=precision.value, detector=detector)
    metrics = api.evaluate(loaded_model, data, out=out, strangers=strangers, config=config)
    if as_json:
        _print_json(metrics)
    else:
        print(metrics["summary"], *metrics["cautions"], f"The report: {metrics['report']}", sep="\n")


@app.command()
def calibrate(
    model: ModelArgument,
    data: DataArgument,
    out: NewModelOption,
    false_per_day: Annotated[
        float | None, Option(metavar="N", help="False events a day to allow. Default: the model's budget.")
    ] = None,
    config: ConfigOption = None,
    device: Device = Device.auto,
    precision: Precision = Precision.auto,
    detector: DetectorOption = None,
) -> None:
    """Save a copy of a model with a threshold chosen on your labelled recordings."""
    show_progress()
    loaded_model = api.load_model(model, device=device.value, precision=precision.value, detector=detector)
    directory = api.calibrate(loaded_model, data, out=out, false_per_day=false_per_day, config=config)
    print(f"{_describe_saved_model(directory)}\nSaved as {directory}")


@app.command()
def adapt(
    model: ModelArgument,
    data: Annotated[Path, Argument(help="A directory of one patient's labelled recordings, as for check.")],
    out: NewModelOption,
    config: ConfigOption = None,
    detector: DetectorOption = None,
) -> None:
    """Save a copy of a model fine-tuned to one patient's labelled recordings."""
    show_progress()
    directory = api.adapt(model, data, out=out, config=config, detector=detector)
    print(f"{_describe_saved_model(directory)}\nSaved as {directory}")


@app.command()
def check(
    data: Annotated[list[str], Argument(help="Directories of recordings with their annotations.")],
    test: TestOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Audit headers and annotations, and list every problem."""
    audit = api.check(data, test=test or (), config=config)
    (_print_json if as_json else _print_audit)(audit)
    raise typer.Exit(int(bool(audit["problems"])))


@app.command()
def download(
    corpus: Annotated[str, Argument(help="chbmit or siena.")],
    directory: Annotated[Path, Argument(metavar="DIR")],
    case: Annotated[list[str] | None, Option(metavar="NAME", help="Only this case, such as chb05.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Download from this mirror instead.")] = None,
) -> None:
    """Download a public corpus from PhysioNet. Repeat the command to resume."""
    api.download(corpus, directory, cases=case or (), mirror=mirror)


@app.command()
def score(
    reference: Annotated[Path, Argument(help="The true events: a corpus, or *_events.tsv files.")],
    hypothesis: Annotated[Path, Argument(help="A detector's *_events.tsv files, in the same layout.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score any detector's events by SzCORE's rules."""
    (_print_json if as_json else _print_scores)(api.score(reference, hypothesis, config=config))


@app.command()
def run(
    context: typer.Context,
    out: OutOption,
    data: Annotated[list[str] | None, Argument(help="Corpora to pool. Default: a simulated cohort.")] = None,
    detector: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="channelwise (default), vae-trees, cnn-lstm, cnn-gru, cnn-ft, cnn-merged, "
            "or a custom detector as package.module:Name.",
        ),
    ] = None,
    test: TestOption = None,
    final_only: Annotated[bool, Option("--final-only", help="Skip cross-validation.")] = False,
    config: ConfigOption = None,
    cores: Annotated[int | None, Option(min=1, metavar="N", help="Default: all.")] = None,
) -> None:
    """Cross-validate, save a model and write the report. Arguments after -- go to Snakemake."""
    options = {"detectors": detector or (), "test": test or (), "final_only": final_only, "config": config}
    api.run(data or (), out=out, cores=cores, snakemake_args=context.obj or (), **options)  # type: ignore[arg-type]
    if not context.obj:
        print(f"Report: {out / 'report.html'}")


@app.command()
def export_onnx(model: Annotated[str, Argument(help="A cnn-* model's directory.")], out: OutOption) -> None:
    """Export a cnn-* network as ONNX, with a JSON description of its preprocessing."""
    print(f"Wrote network.onnx and preprocessing.json to {api.export_onnx(model, out=out)}")


def _describe_saved_model(model: api.StrPath) -> str:
    from ictaflow.inference.manifest import describe_model, get_model_directory, read_manifest

    return describe_model(read_manifest(get_model_directory(model)))


def _print_json(value: Any) -> None:
    print(json.dumps(to_jsonable(value), indent=2))


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _print_audit(audit: dict[str, Any]) -> None:
    rows: list[Sequence[object]] = [
        ("corpus", "layout", "label", "persons", "recordings", "hours", "seizures", "seizure s", "rates, Hz")
    ]
    totals = [{**audit, "corpus": "all", "layout": "", "evidence": ""}] if len(audit["corpora"]) > 1 else []
    for corpus in audit["corpora"] + totals:
        cells = [corpus[key] for key in ("corpus", "layout", "evidence", "persons", "recordings")]
        cells += [f"{corpus['seconds'] / 3600:.2f}", corpus["seizures"], f"{corpus['seizure_seconds']:.0f}"]
        rows.append([*cells, ", ".join(f"{rate_hz:g}" for rate_hz in corpus["rates_hz"])])
    _print_table(rows)
    if recording_count := audit["recordings"]:
        print(f"{audit['recordings_without_seizure']} of {recording_count} recordings have no seizure.")
    if texts := audit["texts"]:
        rows = [
            (row["corpus"], row["read_as"], row["count"], row["files"], repr(row["text"])) for row in texts
        ]
        print()
        _print_table([("corpus", "read as", "times", "files", "text"), *rows])
    if recording_count:
        print("\nRecordings from which channels can be derived:")
        counts_by_channel = audit["recordings_with"]
        for count in sorted(set(counts_by_channel.values()), reverse=True):
            channels = [channel for channel in counts_by_channel if counts_by_channel[channel] == count]
            print(f"  {count} of {recording_count}: {', '.join(channels)}")
        disk_gb = audit["disk_bytes"] / 1e9
        print(f"\nA run needs at most {disk_gb:.1f} GB for signals, and up to 0.2 GB a fold.")
    for kind in ("note", "problem"):
        for line in audit[f"{kind}s"]:
            print(f"{kind}: {line}")
    count = len(audit["problems"])
    print(f"{count} {'problem stops' if count == 1 else 'problems stop'} a run." if count else "No problems.")


def _print_scores(scores: dict[str, Any]) -> None:
    rows: list[Sequence[object]] = [("", "sensitivity", "precision", "F1", "false per day")]
    for name, results in (("events", scores["event_results"]), ("samples", scores["sample_results"])):
        cells = [
            "n/a" if math.isnan(results[key]) else f"{results[key]:.3f} ({results[f'{key}_std']:.3f})"
            for key in ("sensitivity", "precision", "f1", "fpRate")
        ]
        rows.append([name, *cells])
    _print_table(rows)
    detected = f"{scores['found']} of {scores['seizures']} seizures found"
    print(f"As SzCORE counts: {detected}, {scores['false_events']} false events.")
    if (count := scores["labelled"]) != scores["seizures"]:
        print(f"{count} seizures are labelled; SzCORE joins those under 90 s apart, and splits long ones.")
    print(
        f"Mean (deviation) over {len(scores['persons'])} persons and {scores['hours']:.1f} h, with timescoring "
        f"{scores['timescoring']}. In alarm for {scores['share_in_alarm']:.1%} of the time."
    )
    if labels := [repr(label) for label in scores["unknown_labels"]]:
        print(f"Unknown labels, not taken as seizures: {format_truncated(labels, _MAX_SHOWN_LABELS)}.")
