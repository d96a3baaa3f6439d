"""A stream gives the file's result, as it is recorded."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.loudness import LOUDNESS, save_loudness
from support.recordings import ELECTRODES, make_sine, simulate_scalp_eeg, write_edf
from support.stays import LABELS, make_burst_eeg
from support.workflows import ROOT

import ictaflow

EEG = make_burst_eeg(700, [(100, 130), (290, 320), (590, 640)])
MICROVOLTS = np.array(list(EEG.values()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ictaflow.load_model(save_loudness(tmp_path_factory.mktemp("live") / "model"), detector=LOUDNESS)


def push_chunks(stream, microvolts, size):
    """Push pieces of `size` samples, and return each event with the time at which it was emitted."""
    emitted = []
    for first in range(0, microvolts.shape[1], size):
        emitted += [(event, stream.time_s) for event in stream.push(microvolts[:, first : first + size])]
    return emitted


def assert_same_result(found, expected, tolerance=1e-4):
    assert [event[:2] for event in found.events] == [event[:2] for event in expected.events]
    assert (found.unanalysed, found.lost_s, found.notes) == (
        expected.unanalysed,
        expected.lost_s,
        expected.notes,
    )
    np.testing.assert_allclose(found.scores, expected.scores, atol=tolerance)


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, 700 * 256), max_size=40))
def test_any_chunk_sizes_give_file_result_and_each_event_once(model, cuts):
    stream = model.stream(LABELS, 256)
    edges = [0, *sorted(cuts), MICROVOLTS.shape[1]]
    emitted = [event for first, stop in pairwise(edges) for event in stream.push(MICROVOLTS[:, first:stop])]
    expected = model.detect(MICROVOLTS, channels=LABELS, rate_hz=256)
    assert_same_result(stream.close(), expected)
    assert len(expected.events) == len(emitted) == 3
    for early, final in zip(emitted, expected.events, strict=True):
        assert final.onset_s == early.onset_s < early.offset_s <= final.offset_s


def test_event_is_emitted_within_delay_and_never_retracted(model):
    stream = model.stream(LABELS, 256)
    emitted = push_chunks(stream, np.array(list(make_burst_eeg(200, [(60, 63), (100, 160)]).values())), 64)
    ((event, time_s),) = emitted
    assert [final.onset_s for final in stream.close().events] == [event.onset_s]
    assert 100 < time_s <= event.onset_s + stream.delay_s == event.onset_s + 15


@pytest.mark.parametrize(("name", "rate_hz"), [("vae-trees", 256), ("cnn-merged", 256), ("channelwise", 500)])
def test_every_detector_streams_to_the_scores_of_its_file(models, name, rate_hz):
    eeg = simulate_scalp_eeg(90, [(40, 70)], "ann", seed=5, rate_hz=rate_hz)
    microvolts = np.array(list(eeg.values()))
    model = ictaflow.load_model(models[name], device="cpu", precision="float32")
    stream = model.stream(list(eeg), rate_hz)
    emitted = push_chunks(stream, microvolts, rate_hz // 4)
    expected = model.detect(microvolts, channels=list(eeg), rate_hz=rate_hz)
    found = stream.close()
    assert np.abs(found.scores - expected.scores).mean().max() < 2e-3
    assert len(emitted) == len(found.events) == len(expected.events)


def test_stream_handles_gap_dropout_and_lost_channel(model, tmp_path):
    microvolts = MICROVOLTS.copy()
    microvolts[:, 200 * 256 : 230 * 256] = 0
    microvolts[5, 400 * 256 :] = 0
    recorded = microvolts[:, np.r_[: 610 * 256, 615 * 256 : 700 * 256]]
    stamps = [*range(610), *range(615, 700)]
    expected = model.detect(write_edf(tmp_path / "a.edf", zip(LABELS, recorded, strict=True), stamps=stamps))
    microvolts[5, 500 * 256 :] = np.nan
    stream = model.stream(LABELS, 256)
    emitted = push_chunks(stream, microvolts[:, : 225 * 256], 1000)
    assert stream.is_blind
    emitted += push_chunks(stream, microvolts[:, 225 * 256 : 610 * 256], 1000)
    assert not stream.is_blind
    emitted += stream.gap(2) + stream.gap(3) + push_chunks(stream, microvolts[:, 615 * 256 :], 1000)
    assert_same_result(stream.close(), expected)
    assert len(emitted) == 3 and expected.lost_s == {"P4": pytest.approx(295, abs=2)}


def test_stream_is_blind_during_dropouts_and_after_long_gap(model):
    microvolts = MICROVOLTS[:, : 30 * 256]
    stream = model.stream(LABELS, 256)
    states = []
    for step in (
        lambda: stream.push(microvolts),
        lambda: stream.push(microvolts * ((np.arange(30 * 256) / 256 - 0.3) % 2 > 0.4)),
        lambda: stream.push(microvolts),
        lambda: stream.gap(3),
        lambda: stream.gap(7),
        lambda: stream.push(microvolts),
    ):
        step()
        states.append(stream.is_blind)
    assert states == [False, True, False, False, True, False]


@pytest.mark.parametrize("mains_hz", [49.9, 60])
def test_unplugged_headbox_is_unanalysed_but_faint_eeg_under_hum_is_not(model, mains_hz):
    time_s = np.arange(300 * 256) / 256
    share = np.where((time_s >= 200) & (time_s < 250), 1 / 30, 1 / 3)
    hum = np.outer(np.arange(1, 7), make_sine(mains_hz, 300, microvolts=200))
    microvolts = MICROVOLTS[:, : len(time_s)] * share + hum
    expected = model.detect(microvolts, channels=LABELS, rate_hz=256)
    assert expected.unanalysed == [pytest.approx((200, 250), abs=2)]
    stream = model.stream(LABELS, 256)
    push_chunks(stream, microvolts[:, : 225 * 256], 1000)
    assert stream.is_blind
    push_chunks(stream, microvolts[:, 225 * 256 :], 1000)
    assert stream.close().unanalysed == expected.unanalysed


@pytest.mark.slow
def test_streams_memory_does_not_grow(model):
    stream = model.stream(LABELS[:3], 64)
    piece = np.array(list(make_burst_eeg(1800, [(900, 940)], rate_hz=64).values()))[:3]
    held = []
    tracemalloc.start()
    for _ in range(24):
        assert len(stream.push(piece)) == 1
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[12:]) - max(held[:12]) < 100_000
    found = stream.close()
    assert (len(found.events), len(found.scores)) == (24, 24 * 900 - 1)


def test_manual_states_the_delay_of_builtin():
    delay_s = ictaflow.load_model("builtin").stream(ELECTRODES, 256).delay_s
    assert f"| `builtin` | {delay_s:g} s |" in (ROOT / "docs/live.md").read_text()


def test_stream_of_builtin_does_not_keep_its_hours_of_history_as_samples():
    model = ictaflow.load_model("builtin")
    tracemalloc.start()
    model.stream(ELECTRODES, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.detector.history_s > 3600 and peak < 50e6


@pytest.mark.parametrize(
    ("invalid_call", "cause"),
    [
        (lambda model, stream: model.stream(["ECG", "C3"], 256), "the stream: too few channels"),
        (lambda model, stream: model.stream(LABELS, "256"), "rate_hz must be"),
        (lambda model, stream: stream.push(MICROVOLTS[:, :64].T), "transpose it"),
        (lambda model, stream: stream.push(MICROVOLTS[:, : 10 * 256] * 1e-6), "volts taken for microvolts"),
        (lambda model, stream: stream.gap(-1), "positive number of seconds"),
        (lambda model, stream: stream.close(), "no samples"),
        (lambda model, stream: (stream.push(0 * MICROVOLTS), stream.close()), "nothing of its 12 min"),
        (lambda model, stream: (stream.push(MICROVOLTS), stream.close(), stream.push(MICROVOLTS)), "closed"),
    ],
)
def test_invalid_stream_call_is_a_user_error(model, invalid_call, cause):
    with pytest.raises(ictaflow.UserError, match=cause):
        invalid_call(model, model.stream(LABELS, 256))
