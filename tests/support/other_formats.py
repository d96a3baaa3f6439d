"""The same EEG in each format that is read through MNE. All take microvolts by label, on a grid of 0.1 µV."""

import struct
from datetime import UTC, datetime, timedelta

import mne
import numpy as np
import pybv
import scipy.io
from eeglabio.raw import export_set

START = datetime(2021, 3, 2, 22)


def make_raw(eeg, rate_hz=256, marks=(), types="eeg", first_samp=0):
    info = mne.create_info(list(eeg), rate_hz, types)
    info["subject_info"] = {"first_name": "Zebulon", "last_name": "Quixote"}
    raw = mne.io.RawArray(np.array(list(eeg.values())) * 1e-6, info, first_samp, verbose="error")
    if marks:
        raw.set_annotations(mne.Annotations(*zip(*marks, strict=True)))
    return raw.set_meas_date(START.replace(tzinfo=UTC))


def write_fif(directory, eeg, rate_hz=256, marks=(), name="a.fif", **options):
    make_raw(eeg, rate_hz, marks).save(directory / name, verbose="error", **options)
    return directory / name


def write_brainvision(directory, eeg, rate_hz=256, marks=(), name="a"):
    events = [
        {"onset": round(onset * rate_hz), "duration": round(length * rate_hz), "description": text}
        | {"type": "Comment"}
        for onset, length, text in marks
    ]
    pybv.write_brainvision(
        data=np.array(list(eeg.values())) * 1e-6,
        sfreq=rate_hz,
        ch_names=list(eeg),
        fname_base=name,
        folder_out=directory,
        events=events or None,
        meas_date=START,
    )
    return directory / f"{name}.vhdr"


def write_eeglab(directory, eeg, rate_hz=256, marks=()):
    columns = (
        [np.array([annotation[column] for annotation in marks]) for column in (2, 0, 1)] if marks else None
    )
    volts = np.array(list(eeg.values())) * 1e-6
    export_set(str(directory / "a.set"), volts, rate_hz, list(eeg), annotations=columns)
    return directory / "a.set"


def write_eeglab_pair(directory, eeg, rate_hz=256, marks=()):
    path = write_eeglab(directory, eeg, rate_hz, marks)
    fields = {key: value for key, value in scipy.io.loadmat(path).items() if not key.startswith("__")}
    fields["data"].T.astype("<f4").tofile(directory / "a.fdt")
    scipy.io.savemat(path, fields | {"data": "a.fdt"}, appendmat=False)
    return path


def _to_int16(eeg, step_uv=0.1):
    return np.rint(np.array(list(eeg.values())).T / step_uv).astype("<i2", order="C")


def write_persyst(directory, eeg, rate_hz=256, marks=(), times=((0, 79200),)):
    lines = ["[FileInfo]", "File=a.dat", "FileType=Interleaved", f"SamplingRate={rate_hz}", "HeaderLength=0"]
    lines += ["Calibration=0.1", f"WaveformCount={len(eeg)}", "DataType=0", "[ChannelMap]"]
    lines += [f"{label}-Ref={number}" for number, label in enumerate(eeg, 1)]
    lines += ["[Patient]", "First=Zebulon", "Last=Quixote", "Sex=m", "Hand=r", "BirthDate=01/02/80"]
    lines += ["TestDate=03/02/2021", "TestTime=22:00:00", "[SampleTimes]"]
    lines += [f"{sample}={time_s}" for sample, time_s in times]
    lines += ["[Comments]", *(f"{onset},{length},0,65542,{text}" for onset, length, text in marks)]
    (directory / "a.lay").write_text("\r\n".join(lines) + "\r\n")
    _to_int16(eeg).tofile(directory / "a.dat")
    return directory / "a.lay"


def write_nicolet(directory, eeg, rate_hz=256):
    samples = _to_int16(eeg)
    lines = [f"start_ts={START}.000", f"num_samples={len(samples)}", f"sample_freq={rate_hz}"]
    lines += [
        "conversion_factor=0.1",
        f"num_channels={len(eeg)}",
        f"elec_names=[{','.join(eeg)}]",
        "pat_id=7",
    ]
    (directory / "a.head").write_text("\n".join(lines) + "\n")
    samples.tofile(directory / "a.data")
    return directory / "a.data"


def _create_nihon_kohden_file(size, device=b"EEG-1100C V01.00"):
    content = bytearray(size)
    content[:16] = content[0x81:0x91] = content[0x401:0x411] = device
    content[0x91:0x96] = b"\1" + (0x400).to_bytes(4, "little")
    return content


def write_nihon_kohden(directory, blocks, rate_hz=256, is_1200a=False):
    """Write (clock, microvolts) blocks of FZ, CZ and PZ, without sidecars. A step is 0.09766 µV."""
    content = _create_nihon_kohden_file(0x1800, b"EEG-1200A V01.00" if is_1200a else b"EEG-1100C V01.00")
    content[0x17FE] = 1
    if is_1200a:
        struct.pack_into("<I", content, 0x3EE, 0x800)
        struct.pack_into("<BQ", content, 0x811, 1, 0xC00)
    content[0xC11 if is_1200a else 0x411] = len(blocks)
    for index, (clock, eeg) in enumerate(blocks):
        samples = _to_int16(eeg | {"marks": 0 * eeg["FZ"]}, 6399.902 / 65535)
        duration_ds = 10 * len(samples) // rate_hz
        struct.pack_into("<I", content, 0xC14 + 24 * index if is_1200a else 0x412 + 20 * index, len(content))
        if is_1200a:
            stamp = f"{clock:%Y%m%d%H%M%S%f}".encode()
            content += struct.pack("<20x20sII20xI", stamp, rate_hz, duration_ds, len(eeg))
        else:
            stamp = bytes.fromhex(f"{clock:%y%m%d%H%M%S}")
            content += struct.pack("<20x6sHI6xB", stamp, rate_hz, duration_ds, len(eeg))
        content += b"".join({"FZ": 16, "CZ": 17, "PZ": 18}[label].to_bytes(10, "little") for label in eeg)
        content += (samples.view("<u2") ^ 0x8000).tobytes()
    (directory / "a.EEG").write_bytes(content)
    return directory / "a.EEG"


def write_nihon_kohden_log(directory, entries):
    """Write (recorded seconds under 60, text) entries."""
    records = [struct.pack("20s25s", text.encode(), b"%06d" % onset_s) for onset_s, text in entries]
    content = _create_nihon_kohden_file(0x414)
    content[0x412] = len(records)
    (directory / "a.LOG").write_bytes(content + b"".join(records))


def write_nihon_kohden_comments(directory, comments):
    """Write (seconds from START, bytes) comments."""
    records = [
        struct.pack("4x44s512s", f"{START + timedelta(seconds=time_s):%Y%m%d%H%M%S%f}".encode(), text)
        for time_s, text in comments
    ]
    (directory / "a.CMT").write_bytes(_create_nihon_kohden_file(0x429) + b"".join(records))
