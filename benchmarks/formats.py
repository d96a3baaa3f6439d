"""`detect builtin` on the same EEG in each format, through the command and the Python API."""

import shutil
from functools import partial

import edfio
import numpy as np

import ictaflow
from benchmarks.harness import measure_command, measure_cpu_s, print_header, print_row
from ictaflow.channels.montage import parse_label
from tests.support import other_formats

_HOURS = 8


def _write_with_edfio(directory, microvolts_by_electrode, *, file_class, signal_class, suffix):
    path = directory / f"a.{suffix}"
    file_class(
        [
            signal_class(values, 256, label=name, physical_dimension="uV")
            for name, values in microvolts_by_electrode.items()
        ]
    ).write(path)
    return path


def _write_nihon_kohden(directory, microvolts_by_electrode):
    midline = {name: microvolts_by_electrode[name] for name in ("FZ", "CZ", "PZ")}
    return other_formats.write_nihon_kohden(directory, [(other_formats.START, midline)])


_WRITERS = {
    "EDF": partial(_write_with_edfio, file_class=edfio.Edf, signal_class=edfio.EdfSignal, suffix="edf"),
    "BDF": partial(_write_with_edfio, file_class=edfio.Bdf, signal_class=edfio.BdfSignal, suffix="bdf"),
    "BrainVision": other_formats.write_brainvision,
    "EEGLAB, one file": other_formats.write_eeglab,
    "EEGLAB with `.fdt`": other_formats.write_eeglab_pair,
    "FIF": other_formats.write_fif,
    "Nicolet": other_formats.write_nicolet,
    "Persyst": other_formats.write_persyst,
    "Nihon Kohden, 3 channels": _write_nihon_kohden,
}


def benchmark_formats(workspace):
    signals = edfio.read_edf(workspace.get_recording(60)).signals
    microvolts_by_electrode = {parse_label(signal.label)[0].split("-")[0]: signal.data for signal in signals}
    model = ictaflow.load_model("builtin")
    directory = workspace.directory / "format"

    def write_recording(write, minutes):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        return write(
            directory,
            {name: np.resize(values, minutes * 60 * 256) for name, values in microvolts_by_electrode.items()},
        )

    print_header(
        "19 channels in", "A minute, CPU s", "One more hour", "In Python", f"Peak MB for {_HOURS} hours"
    )
    for name, write in _WRITERS.items():
        minute_usage = measure_command(
            "detect", "builtin", write_recording(write, 1), "--out", directory / "detections"
        )
        path = write_recording(write, 60 * _HOURS)
        hours_usage = measure_command("detect", "builtin", path, "--out", directory / "detections")
        api_s = measure_cpu_s(partial(model.detect, path), 1)
        print_row(
            name,
            minute_usage.cpu_s,
            (hours_usage.cpu_s - minute_usage.cpu_s) / _HOURS,
            api_s / _HOURS,
            hours_usage.peak_mb,
        )
    shutil.rmtree(directory)
