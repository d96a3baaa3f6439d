"""Regression tests against release 0.4.0: its scores, events, hashes, saved models and output directory.

Release 0.4.0 wrote `data/release-0.4.0` (see `generate.py` there) and every literal hash in this file. Never
regenerate them, and never edit the simulator: a difference means that users' stored results no longer hold.
"""

import csv
import hashlib
import json
import re
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import ictaflow

DATA_DIRECTORY = Path(__file__).parent / "data"
RELEASE_DIRECTORY = DATA_DIRECTORY / "release-0.4.0"

# The simulator uses only integer arithmetic and SHAKE-128, so its bytes are the same on every CPU and NumPy.

# Each electrode's share of the seizure's amplitude, in percent.
SEIZURE_GAINS = {
    **{"Fp1": 35, "F7": 80, "T7": 100, "P7": 70, "O1": 30, "F3": 45, "C3": 60, "P3": 40},
    **{"Fz": 25, "Cz": 35, "Pz": 20},
    **{"Fp2": 15, "F8": 25, "T8": 35, "P8": 20, "O2": 10, "F4": 20, "C4": 25, "P4": 15},
}
ELECTRODES = list(SEIZURE_GAINS)
START_TIME = datetime(2024, 3, 5, 23, 50)


def generate_noise(seed, channel_count, sample_count, widths):
    """Return low-pass noise (channels, samples): white noise summed over moving windows of each of `widths`."""
    padding = max(widths)
    content = hashlib.shake_128(seed.encode()).digest(channel_count * (sample_count + padding))
    white = 2 * np.frombuffer(content, np.int8).reshape(channel_count, -1).astype(np.int32) + 1
    sums = np.cumsum(white, axis=1, dtype=np.int32)
    return sum(sums[:, padding:] - sums[:, padding - width : -width] for width in widths) // 2


def generate_wave(frequencies_millihertz, rate_hz):
    """Return a piecewise parabolic sine with an amplitude of 256."""
    phase = np.cumsum(frequencies_millihertz, dtype=np.int64) * 1024 // (1000 * rate_hz) % 1024 - 512
    return phase * (512 - np.abs(phase)) // 256


def simulate_eeg(seed, duration_s, seizures, rate_hz=256):
    """Return samples (electrodes, time) in 0.1 µV. A seizure is (onset_s, offset_s, first_uv, last_uv)."""
    sample_count = duration_s * rate_hz
    samples = generate_noise(seed, len(ELECTRODES), sample_count, (3, 12, 48)) // 6
    modulation = generate_noise(f"{seed}/alpha", 2, sample_count, (256,)).astype(np.int64)
    alpha = generate_wave(10_000 + modulation[0], rate_hz) * np.abs(modulation[1]) // 2000
    samples[[ELECTRODES.index("O1"), ELECTRODES.index("O2")]] += alpha
    gains = np.array(list(SEIZURE_GAINS.values()))[:, None]
    for onset_s, offset_s, first_uv, last_uv in seizures:
        length = (offset_s - onset_s) * rate_hz
        indices = np.arange(length, dtype=np.int64)
        jitter = generate_noise(f"{seed}/jitter/{onset_s}", 1, length, (64,))[0]
        frequencies = 6000 - 2500 * indices // length + jitter
        rhythm = sum(generate_wave(harmonic * frequencies, rate_hz) // harmonic for harmonic in (1, 2))
        wave = generate_noise(f"{seed}/ictal/{onset_s}", len(ELECTRODES), length, (4, 16)) // 6
        wave += np.array([np.roll(rhythm, 2 * index) for index in range(len(ELECTRODES))])
        amplitude = 10 * first_uv + 10 * (last_uv - first_uv) * indices // length
        samples[:, onset_s * rate_hz : offset_s * rate_hz] += gains * wave * amplitude // 25_600
    return samples


def write_edf(path, samples, start_s=0, patient="X X X X", rate_hz=256):
    """Write an EDF file of 1 s records that starts `start_s` after START_TIME."""
    channel_count = len(samples)
    records = samples.astype("<i2").reshape(channel_count, -1, rate_hz).transpose(1, 0, 2)
    start = START_TIME + timedelta(seconds=start_s)
    fields = [(0, 8), (patient, 80), ("", 80), (f"{start:%d.%m.%y%H.%M.%S}", 16)]
    fields += [(256 * (channel_count + 1), 8), ("", 44), (len(records), 8), (1, 8), (channel_count, 4)]
    fields += [(f"EEG {electrode}-REF", 16) for electrode in ELECTRODES]
    ranges = [(limit, 8) for limit in (-3276.8, 3276.7, -32768, 32767)]
    for field in [("", 80), ("uV", 8), *ranges, ("", 80), (rate_hz, 8), ("", 32)]:
        fields += [field] * channel_count
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(str(value).ljust(width) for value, width in fields).encode() + records.tobytes())


def write_stay(directory, samples, intervals_s):
    for number, (start_s, end_s) in enumerate(intervals_s, 1):
        part = samples[:, start_s * 256 : end_s * 256]
        write_edf(directory / f"part-{number}.edf", part, start_s, "P-0417 F 02-MAY-1961 Roe_Mary")


def write_long_stay(directory, end_s=1500):
    """Write three files, with a gap of 45 s before the third.

    The first seizure follows a full baseline (300 s) and crosses a file boundary. The second lasts 8 minutes
    and fades, so its end is detected only with the rules for long seizures. O2 is flat for 50 s.
    """
    samples = simulate_eeg("long", 1560, [(385, 440, 250, 400), (850, 1330, 130, 15)])
    samples[ELECTRODES.index("O2"), 520 * 256 : 570 * 256] = 0
    write_stay(directory, samples, [(0, 410), (410, 655), (700, end_s)])


def write_short_stay(directory):
    """Write three files for the slower detectors: a seizure across a boundary, a gap, and a second seizure."""
    samples = simulate_eeg("short", 230, [(40, 75, 80, 140), (170, 200, 120, 60)])
    write_stay(directory, samples, [(0, 55), (55, 115), (135, 230)])


def write_ward(directory):
    """Write the long stay, and two recordings of other patients: one at 200 Hz, and one without a seizure."""
    write_long_stay(directory / "bed-1")
    samples = simulate_eeg("bed-2", 180, [(100, 140, 80, 140)], rate_hz=200)
    write_edf(directory / "bed-2/night.edf", samples, 3600, "P-0533 M 17-OCT-1984 Poe_John", rate_hz=200)
    write_edf(directory / "bed-3/routine.edf", simulate_eeg("bed-3", 60, []), 7200)


def write_corpus(directory, recordings):
    """Write labelled recordings, each given as (person, seed, duration_s, labelled, unlabelled seizures)."""
    rows = ["file,person,onset_s,offset_s,reviewer"]
    for person, seed, duration_s, labelled, unlabelled in recordings:
        write_edf(directory / f"{person}.edf", simulate_eeg(seed, duration_s, labelled + unlabelled))
        rows += [f"{person}.edf,{person},{onset_s},{offset_s},AB" for onset_s, offset_s, *_ in labelled]
    (directory / "seizures.csv").write_text("\n".join(rows) + "\n")
    return directory


def write_training_corpus(directory, prefix="p"):
    recordings = [
        (f"{prefix}{index}", f"training-{index}", 120, [(50 + 5 * index, 90, 60 + 20 * index, 120)], [])
        for index in range(4)
    ]
    return write_corpus(directory, recordings)


def write_patient_corpus(directory, person="patient"):
    """Write a weak seizure, and an unlabelled rhythm that gives `adapt` a false event to suppress."""
    return write_corpus(directory, [(person, "patient", 420, [(120, 160, 30, 50)], [(300, 330, 60, 60)])])


# End of the simulator.

LONG_STAY_MODELS = ["builtin", "format-4/channelwise", "release-0.4.0/models/channelwise"]
NON_DEFAULT_MODELS = [
    f"release-0.4.0/models/{name}"
    for name in ("channelwise", "cnn-gru", "vae-trees-descriptors", "vae-trees-vae")
]
SHORT_STAY_MODELS = [
    *(f"format-{version}/channelwise" for version in (1, 2, 3)),
    *(f"format-{version}/{name}" for version in (1, 2) for name in ("cnn-merged", "vae-trees")),
    *NON_DEFAULT_MODELS[1:],
]
FIT_CONFIG = {
    "seed": 3,
    "device": "cpu",
    "split": {"inner_folds": 2},
    "channelwise": {"scenes": 60, "width": 16, "descent": {"batches": 120}},
}
# These models were fitted on another simulator's seizures, and would find no event at their own thresholds.
THRESHOLD_OVERRIDES = {
    "format-1/channelwise": 0.2,
    "format-2/channelwise": 0.08,
    "format-4/channelwise": 0.02,
}
SCORE_TOLERANCE = 2e-4  # `events.csv` rounds confidence to 1e-4
TRAINING_TOLERANCE = 2e-3  # gradient descent accumulates the rounding differences between CPUs
EXACT_EVENT_COLUMNS = ("file", "start", "end", "channels", "ends_in_file", "stay")


def load_model(name):
    """Load `builtin`, a model by its path below tests/data, or one by its absolute path."""
    path = name if name == "builtin" else DATA_DIRECTORY / name
    return ictaflow.load_model(path, device="cpu", precision="float32")


def read_json(path):
    return json.loads(path.read_text())


def read_expected(name):
    return read_json(RELEASE_DIRECTORY / "expected" / f"{name.replace('/', '_')}.json")


def read_events(output_directory):
    with (output_directory / "events.csv").open(encoding="utf-8-sig") as file:
        return [
            {column: row[column] for column in EXACT_EVENT_COLUMNS}
            | {column: float(row[column]) for column in ("onset_s", "duration_s", "confidence", "threshold")}
            for row in csv.DictReader(file)
        ]


def read_results(output_directory):
    """Return the events, and each recording's window times and scores, from a directory that `detect` wrote."""
    scores = {
        path.relative_to(output_directory).as_posix(): pq.read_table(
            path, columns=["start_s", "end_s", "score"]
        ).to_pydict()
        for path in sorted(output_directory.rglob("*_scores.parquet"))
    }
    return {"events": read_events(output_directory), "scores": scores}


def run_detect(model_name, recordings_directory, output_directory):
    threshold = THRESHOLD_OVERRIDES.get(model_name)
    ictaflow.detect(load_model(model_name), recordings_directory, out=output_directory, threshold=threshold)
    return read_results(output_directory)


def assert_events_match(actual, expected, tolerance=SCORE_TOLERANCE):
    assert actual == [pytest.approx(event, abs=tolerance) for event in expected]


def assert_results_match(actual, expected, tolerance=SCORE_TOLERANCE):
    assert actual["scores"].keys() == expected["scores"].keys()
    for name, columns in expected["scores"].items():
        for column, values in columns.items():
            np.testing.assert_allclose(
                np.array(actual["scores"][name][column], float),
                np.array(values, float),
                rtol=0,
                atol=tolerance,
                err_msg=f"{column} of {name}",
            )
    assert_events_match(actual["events"], expected["events"], tolerance)


def flatten_settings(settings, prefix=""):
    """Return the leaf values of nested settings by their dotted keys."""
    flat = {}
    for key, value in settings.items():
        flat |= (
            flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def compute_checksum(manifest):
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def read_review_recordings(page_path):
    """Return the recordings that a review page embeds, as a list for each stay."""
    embedded = re.search(r'<script id="study" type="application/json">(.*?)</script>', page_path.read_text())
    return [stay["recordings"] for stay in json.loads(embedded[1])["stays"]]


@pytest.fixture(scope="module")
def ward_directory(tmp_path_factory):
    """The recordings behind the stored detections. Tests must not change them."""
    directory = tmp_path_factory.mktemp("ward")
    write_ward(directory)
    return directory


@pytest.fixture(scope="module")
def short_stay_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("short")
    write_short_stay(directory)
    return directory


@pytest.fixture
def detections_directory(tmp_path):
    """A copy of what release 0.4.0's `detect builtin` wrote for the ward.

    The inodes and modification times in it match no file here, as after a move to another disk.
    """
    return shutil.copytree(RELEASE_DIRECTORY / "detections", tmp_path / "detections")


def test_simulator_writes_the_bytes_that_release_0_4_0_read(ward_directory):
    paths = sorted(ward_directory.rglob("*.edf"))
    assert [hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in paths] == [
        "541aae1320abefb9",
        "2b250455e5213446",
        "d819aecdd4b99784",
        "e5806226f657e3b9",
        "6764862127a19f13",
    ]


# Scores and events


@pytest.mark.parametrize("model_name", LONG_STAY_MODELS)
def test_scores_and_events_of_long_stay_are_unchanged(model_name, ward_directory, tmp_path):
    assert_results_match(
        run_detect(model_name, ward_directory / "bed-1", tmp_path), read_expected(model_name)
    )


@pytest.mark.parametrize("model_name", SHORT_STAY_MODELS)
def test_scores_and_events_of_short_stay_are_unchanged(model_name, short_stay_directory, tmp_path):
    assert_results_match(run_detect(model_name, short_stay_directory, tmp_path), read_expected(model_name))


def test_seeded_fit_is_unchanged(short_stay_directory, tmp_path):
    corpus = write_training_corpus(tmp_path / "clinic")
    model = ictaflow.fit(corpus, out=tmp_path / "model", detector="channelwise", config=FIT_CONFIG)
    results = run_detect(model, short_stay_directory, tmp_path / "out")
    assert_results_match(results, read_expected("fit"), TRAINING_TOLERANCE)
    assert read_json(model / "model.json")["inputs"] == sorted(
        [
            "2bf983e435e22ee1b4ab549b1b337e6d8695819856e75b0f72b27831e439fde4",
            "681cf5d612633143a3260b36b8f5f668fb57a17ab79be1a54d9007ad4049d03d",
            "e09b682a3c0d20a4613b02ef265a4f6614085f7e95c648d7712ad60b9f0c2722",
            "bced9346939327282ac03e087b2b192f82485731535002332ab69abb55204f18",
        ]
    )


def test_adapt_is_unchanged(short_stay_directory, tmp_path):
    corpus = write_patient_corpus(tmp_path / "patient")
    model = ictaflow.adapt(RELEASE_DIRECTORY / "models/channelwise", corpus, out=tmp_path / "model")
    results = run_detect(model, short_stay_directory, tmp_path / "out")
    assert_results_match(results, read_expected("adapt"), TRAINING_TOLERANCE)
    (step,) = read_json(model / "model.json")["derived_from"]
    assert step["spot_digests"] == ["2ef91cdaedef13979f3af4cdcfb9475fe3307c0b9d5b0670b575bf0cfca21479"]


def test_stored_adapted_model_scores_are_unchanged(short_stay_directory, tmp_path):
    results = run_detect("release-0.4.0/models/adapted", short_stay_directory, tmp_path)
    assert_results_match(results, read_expected("adapt"))


# Stored settings


@pytest.mark.parametrize("model_name", NON_DEFAULT_MODELS)
def test_every_stored_setting_reaches_the_detector(model_name):
    """No value in these models was a default in 0.4.0, so a setting that falls back to its default differs."""
    stored = flatten_settings(read_json(DATA_DIRECTORY / model_name / "model.json")["settings"])
    loaded = flatten_settings(load_model(model_name).detector.settings.model_dump(mode="json"))
    assert {key: loaded.get(key) for key in stored} == stored


@pytest.mark.parametrize(
    ("model_name", "key", "value"),
    [
        ("format-4/channelwise", "renamed_prior", 0.3),
        ("format-4/channelwise", "descent.momentum", 0.9),
        ("format-4/channelwise", "prior", 2),
        ("format-2/cnn-merged", "training.warmup_epochs", 1),
        ("format-1/vae-trees", "windows.taper", "hann"),
    ],
)
def test_unknown_or_invalid_stored_setting_is_an_error(model_name, key, value, tmp_path):
    path = shutil.copytree(DATA_DIRECTORY / model_name, tmp_path / "model") / "model.json"
    manifest = read_json(path)
    section, _, name = key.rpartition(".")
    (manifest["settings"][section] if section else manifest["settings"])[name] = value
    path.write_text(json.dumps(manifest | {"checksum": compute_checksum(manifest)}))
    with pytest.raises(ictaflow.UserError, match=re.escape(f"settings.{key}")) as raised:
        load_model(path.parent)
    assert str(path) in str(raised.value)


# Stored hashes


@pytest.mark.parametrize(
    ("model_name", "checksum"),
    [
        ("format-1/channelwise", "314cf18d93ec625d951f"),
        ("format-1/cnn-merged", "7b2eb57c410624e88296"),
        ("format-1/vae-trees", "f532bc2f87becdd00b06"),
        ("format-2/channelwise", "0f21938c1732251f9991"),
        ("format-2/cnn-merged", "ba8e060e84fafe82dd22"),
        ("format-2/vae-trees", "ac946f134f4db6aa0770"),
        ("format-3/channelwise", "fabb5536a4818a0f0728"),
        ("format-4/channelwise", "2aaaa3412eecdd1bfc2e"),
        ("release-0.4.0/models/adapted", "dd7d85aceac78eafd942"),
        ("release-0.4.0/models/channelwise", "ebc2f1020d1fc1000278"),
        ("release-0.4.0/models/cnn-gru", "48f787491994c4ce621c"),
        ("release-0.4.0/models/vae-trees-descriptors", "5e7aaf1240bfc47dc9a8"),
        ("release-0.4.0/models/vae-trees-vae", "55ead8c71af44a898279"),
    ],
)
def test_stored_model_has_its_original_checksum(model_name, checksum):
    """Loading verifies the checksum, which covers the SHA-256 of each fitted file."""
    assert read_json(DATA_DIRECTORY / model_name / "model.json")["checksum"] == checksum
    load_model(model_name)


def test_stored_model_recognises_renamed_training_recordings(tmp_path):
    corpus = write_training_corpus(tmp_path / "other", prefix="q")
    with pytest.raises(ictaflow.UserError, match=r"q0\.edf, whose samples"):
        ictaflow.evaluate(RELEASE_DIRECTORY / "models/channelwise", corpus, out=tmp_path / "out")


def test_stored_model_recognises_renamed_adaptation_recording(tmp_path):
    corpus = write_patient_corpus(tmp_path / "other", person="q0")
    with pytest.raises(ictaflow.UserError, match=r"adapted on: .*q0\.edf"):
        ictaflow.evaluate(RELEASE_DIRECTORY / "models/adapted", corpus, out=tmp_path / "out")


def test_hashes_without_public_interface_are_unchanged(ward_directory):
    """The only test here that imports internals: update its names when they move, never its values."""
    from ictaflow.io.reader import read_header
    from ictaflow.preprocessing.blocks import open_signal
    from ictaflow.preprocessing.fingerprint import compute_waveform_hashes, hash_recording

    header = read_header(ward_directory / "bed-1/part-1.edf")
    assert hash_recording(header) == "023ceed7d88aecb36f45"
    assert hash_recording(header, until_s=30) == "ac90f448a720876e5a7e"
    assert header.decoding_hash == "74cb535cb50ba6c8392a"
    assert header.patient_key == "f7fd7aa0"
    assert compute_waveform_hashes(open_signal(header)[0].read_block(0, 0)) == {
        *(45930699, 108285979, 319204035, 1631042538, 1864471091, 2086972828, 2089376201),
        *(2285522104, 2510267037, 2542343216, 2619450579, 2657166286, 2660748981, 3175909679),
        *(3412515169, 3613018625, 3696879096, 3801717469, 4163341636),
    }


# Stored detections


def test_review_opens_stored_detections_under_the_same_identities(
    ward_directory, detections_directory, tmp_path
):
    page_path = ictaflow.review(ward_directory, detections_directory, out=tmp_path / "review")
    stays = read_review_recordings(page_path)
    assert [[recording["offset_s"] for recording in stay] for stay in stays] == [[0, 410, 700], [0], [0]]
    recordings = [recording for stay in stays for recording in stay]
    assert {recording["file"]: recording["identity"] for recording in recordings} == {
        "bed-1/part-1.edf": "023ceed7d88aecb36f45-b4a7af",
        "bed-1/part-2.edf": "4f43a9dae8ed70f85636-45520a",
        "bed-1/part-3.edf": "d39856e28ae11d9601b5-df0580",
        "bed-2/night.edf": "da89cd86858900f0e547-906347",
        "bed-3/routine.edf": "3abcbab21b1929f87f79-9dc26d",
    }
    # The 200 Hz recording is left out: this key hashes resampled values, whose rounding depends on the CPU.
    assert [recording["format_1_key"] for recording in stays[0] + stays[2]] == [
        "bf3c3abc762a3483aa22",
        "6344d99e2d4fdf18144a",
        "57095e07ae68c2c4622d",
        "fa5300669a4de605d0d6",
    ]
    assert [
        [(d["onset_s"], d["offset_s"], d["confidence"]) for d in r["detections"]] for r in recordings
    ] == [
        [(383, 410, 0.9149)],
        [(0, 35, 0.9149)],
        [(147, 561, 0.9852)],
        [(97, 145, 0.984)],
        [],
    ]
    assert [r["unanalysed_s"] for r in recordings] == [[], [[244, 245]], [], [], []]
    assert ["O2" in " ".join(r["warnings"]) for r in recordings] == [False, True, False, False, False]
    assert all(r["is_analysed"] and r["scores"] for r in recordings)
    assert [r["threshold"] for r in recordings] == pytest.approx([0.154465] * 5, abs=1e-6)


def test_repeated_detect_accepts_stored_detections(ward_directory, detections_directory):
    expected = read_results(detections_directory)
    assert_results_match(run_detect("builtin", ward_directory, detections_directory), expected)


def test_detect_with_another_threshold_replaces_stored_detections(
    ward_directory, detections_directory, tmp_path
):
    for output_directory in (detections_directory, tmp_path / "new"):
        ictaflow.detect("builtin", ward_directory, out=output_directory, threshold=0.5)
    expected = read_results(tmp_path / "new")
    assert {event["threshold"] for event in expected["events"]} == {0.5}
    assert_results_match(read_results(detections_directory), expected)


@pytest.mark.parametrize("archived", ["bed-1/part-3.edf", "bed-2/night.edf"])
def test_repeated_detect_keeps_events_of_archived_recording(
    archived, ward_directory, detections_directory, tmp_path
):
    stored_events = read_events(detections_directory)
    recordings_directory = shutil.copytree(ward_directory, tmp_path / "ward")
    (recordings_directory / archived).unlink()
    events = run_detect("builtin", recordings_directory, detections_directory)["events"]
    assert_events_match(events, stored_events)


def test_repeated_detect_keeps_event_that_starts_in_archived_recording(
    ward_directory, detections_directory, tmp_path
):
    """The later files may be scored again without the archived file's baseline, which moves an event's end."""
    stored_events = read_events(detections_directory)
    recordings_directory = shutil.copytree(ward_directory, tmp_path / "ward")
    (recordings_directory / "bed-1/part-1.edf").unlink()
    events = run_detect("builtin", recordings_directory, detections_directory)["events"]
    for column in ("file", "onset_s", "ends_in_file", "stay"):
        assert [event[column] for event in events] == [event[column] for event in stored_events]
    assert events[0]["duration_s"] == pytest.approx(stored_events[0]["duration_s"], abs=2)


def test_repeated_detect_accepts_recording_that_has_grown(detections_directory, tmp_path):
    expected = read_results(detections_directory)
    write_long_stay(tmp_path / "ward/bed-1", end_s=1560)
    results = run_detect("builtin", tmp_path / "ward", detections_directory)
    assert results["scores"]["bed-1/part-3_scores.parquet"]["end_s"][-1] == 860
    assert_events_match(results["events"], expected["events"])


def test_repeated_detect_keeps_stored_detections_of_another_recording(detections_directory, tmp_path):
    expected = read_results(detections_directory)
    write_edf(tmp_path / "ward/bed-3/routine.edf", simulate_eeg("another", 60, []), 7200)
    with pytest.raises(ictaflow.UserError, match=r"routine\.edf"):
        run_detect("builtin", tmp_path / "ward", detections_directory)
    assert read_results(detections_directory) == expected
