"""Fitting `channelwise`, on simulated EEG."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter
from support.recordings import simulate_scalp_eeg, write_edf
from support.workflows import QUICK_CONFIG

import ictaflow
from ictaflow.channels.montage import DOUBLE_BANANA
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.detectors.channelwise.augmentation import (
    Examples,
    draw_amplifier_filter,
    draw_person_filter,
    generate_examples,
)
from ictaflow.detectors.channelwise.clips import Clip, ClipLibrary, find_background_intervals
from ictaflow.detectors.channelwise.descriptors import compute_geometry
from ictaflow.detectors.channelwise.inputs import INPUT_NAMES
from ictaflow.detectors.channelwise.network import Network, WindowBatch
from ictaflow.detectors.channelwise.settings import AugmentationSettings
from ictaflow.detectors.channelwise.simulators import SimulationContext
from ictaflow.detectors.channelwise.training import TopKBuffer
from ictaflow.inference.pseudonyms import pseudonymise


def test_backward_matches_finite_differences():
    rng = np.random.default_rng(0)
    network = Network(
        *(weights + rng.normal(0, 0.1, weights.shape) for weights in Network.initialise(5, 6, rng))
    )
    batch = WindowBatch(rng.normal(size=(9, 5)), np.array([2, 1, 6]))
    grad_logits = rng.normal(size=3)
    gradient = network.backward(batch, network.forward(batch), grad_logits)
    for name, weights in network._asdict().items():
        step = 1e-6 * rng.normal(size=weights.shape)
        perturbed = network._replace(**{name: weights + step})
        change = (perturbed.forward(batch).logits - network.forward(batch).logits) @ grad_logits
        assert change == pytest.approx((getattr(gradient, name) * step).sum(), rel=1e-3)


@pytest.mark.parametrize("montage", [DOUBLE_BANANA, ("C3-P3", "C4-P4"), ("C3-REF", "O1-A2")])
def test_augmentation_balances_classes_with_and_without_baseline(montage):
    rng = np.random.default_rng(0)

    def make_clip(person, seconds, amplitude_uv):
        slopes = rng.normal(0, amplitude_uv, (len(montage), 64 * seconds)).astype(np.float32)
        return Clip(slopes, compute_geometry(montage), person, amplitude_uv, np.ones((2, seconds)))

    library = ClipLibrary(
        [make_clip("patient", 4, 10), make_clip("free", 60, 5)],
        [make_clip("patient", 4, 30), make_clip("other", 40, 30)],
    )
    settings = AugmentationSettings(artefacts=1, states=0.5, no_baseline=0.5)
    batch, labels = generate_examples(library, settings, 50, rng)
    assert np.isfinite(batch.rows).all()
    has_baseline = batch.rows[batch.first_rows, INPUT_NAMES.index("known:baseline")] > 0
    assert 0.15 < labels[has_baseline].mean() < 0.6
    assert labels[~has_baseline].mean() == pytest.approx(labels[has_baseline].mean(), abs=0.15)


def test_random_filters_vary_delta_to_beta_ratio():
    ctx = SimulationContext(compute_geometry(DOUBLE_BANANA), 64 * 30, np.random.default_rng(0))
    delta_and_beta = np.sin(2 * np.pi * np.outer([1, 18], ctx.time_s))
    for draw_filter in (draw_amplifier_filter, draw_person_filter):
        amplitudes = np.array([lfilter(*draw_filter(ctx), delta_and_beta).std(axis=1) for _ in range(50)])
        ratios = amplitudes[:, 0] / amplitudes[:, 1]
        assert 2 < ratios.max() / ratios.min() < 10


def test_background_intervals_exclude_seizure_margins():
    recording = Recording("", "", "", "", ((0, 100),), (), (), (Seizure(20, 30), Seizure(33, 40)))
    assert find_background_intervals(recording) == [(0, 18), (45, 100)]


def test_top_k_buffer_keeps_highest_keys():
    keys = np.random.default_rng(0).permutation(1000).astype(float)
    buffer = TopKBuffer(20)
    for part in keys.reshape(-1, 25):
        batch = WindowBatch(np.tile(np.repeat(part, 2)[:, None], len(INPUT_NAMES)), np.full(25, 2))
        buffer.add_examples(Examples(batch, np.zeros(25, bool)), np.arange(25), part)
    assert buffer.truncate(20).batch.rows[::2, 0].tolist() == list(range(999, 979, -1))


@pytest.mark.slow
def test_flat_cohort_is_rejected(tmp_path):
    for person in range(4):
        level = np.full(256 * 60, 10.0 * person)
        write_edf(tmp_path / "data" / f"{person}.edf", {"T7-P7": level, "T8-P8": level})
    rows = "".join(f"{person}.edf,p{person},20,40\n" for person in range(4))
    (tmp_path / "data/seizures.csv").write_text(f"file,person,onset_s,offset_s\n{rows}")
    with pytest.raises(ictaflow.UserError, match="is the signal flat"):
        ictaflow.fit(tmp_path / "data", out=tmp_path / "model", config=QUICK_CONFIG)


@pytest.mark.slow
def test_long_corpus_is_calibrated_by_event_budget_on_validation_persons(tmp_path):
    """As in a full corpus: over 10 hours of validation background, and 0.3% seizure."""
    labels = ["T7-P7", "T8-P8"]
    rows = ["file,person,onset_s,offset_s"]
    hours = {"ann": 1, "ben": 1, "cat": 6, "dan": 5}
    for seed, (person, length_h) in enumerate(hours.items()):
        seizures = [(start_s, start_s + 33) for start_s in range(1500, length_h * 3600, 3 * 3600)]
        eeg = simulate_scalp_eeg(length_h * 3600, seizures, person, seed, labels, rate_hz=128)
        write_edf(tmp_path / "data" / f"{person}.edf", eeg, 128)
        rows += [f"{person}.edf,{person},{onset_s},{offset_s}" for onset_s, offset_s in seizures]
    (tmp_path / "data/seizures.csv").write_text("\n".join(rows))
    config = QUICK_CONFIG | {"split": {"validation_persons": ["cat", "dan"]}}
    model = ictaflow.fit(tmp_path / "data", out=tmp_path / "model", config=config)
    point = json.loads((model / "model.json").read_text())["operating_point"]
    assert (point["scores"], point["objective"], point["persons"]) == (
        "validation",
        "event-budget",
        sorted(map(pseudonymise, ["cat", "dan"])),
    )
    assert point["background_h"] > 10
    assert point["constraints_met"]
    assert point["measures"]["event_sensitivity"] == 1
    held_out_eeg = simulate_scalp_eeg(1800, [(900, 940)], "eve", 9, labels, rate_hz=128)
    [event] = ictaflow.load_model(model).detect(write_edf(tmp_path / "eve.edf", held_out_eeg, 128)).events
    assert event[:2] == pytest.approx((900, 940), abs=12)
