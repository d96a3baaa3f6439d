import numpy as np
import pytest
from scipy.signal import welch
from support.recordings import make_noise, make_sine, open_file_signal, read_segment, write_edf

from ictaflow.channels.montage import Layout
from ictaflow.datasets import simulation
from ictaflow.datasets.cohort import read_corpus
from ictaflow.datasets.recording import Recording
from ictaflow.datasets.settings import SimulationSettings
from ictaflow.datasets.shards import CachedRecording, sample_evenly
from ictaflow.detectors.vae_trees.classifiers import fit_feature_limits
from ictaflow.detectors.vae_trees.descriptors import (
    compute_descriptors,
    prepare_descriptors,
    summarise_channels,
)
from ictaflow.detectors.vae_trees.settings import BANDS_HZ, DescriptorSettings
from ictaflow.detectors.vae_trees.vae import read_aligned_windows
from ictaflow.errors import UserError
from ictaflow.preprocessing.signal import label_windows, make_spans
from ictaflow.training import boosters


def test_window_label_uses_centre_with_inclusive_bounds():
    (span,) = make_spans([(0, 21)], 5, 2.5)
    assert label_windows(span.start_s, span.end_s, [(5, 10)]).tolist() == [0, 1, 1, 1, 0, 0, 0]


def test_descriptors_match_reference_definitions():
    samples = 800 + np.cumsum(make_noise(20)) / 10 + make_sine(10, 20) + make_sine(50, 20)
    (span,) = make_spans([(0, 20)], 5, 2.5)
    actual = compute_descriptors(samples[None].astype(np.float32), span, DescriptorSettings())[:, 0]
    for row, start in zip(actual, range(0, 20 * 256, 640), strict=False):
        window = samples[start : start + 1280]
        hertz, power = welch(window, 256, nperseg=256)
        power[(np.abs(hertz - 50) <= 1) | (np.abs(hertz - 60) <= 1)] = 0
        bands = np.array([power[(hertz >= low) & (hertz < high)].sum() for _, low, high in BANDS_HZ])
        slopes = np.diff(window)
        amplitudes = [window.std(), np.ptp(window), np.abs(slopes).mean(), np.sqrt(np.mean(slopes**2))]
        np.testing.assert_allclose(row, [*np.log(amplitudes), *bands / bands.sum()], atol=1e-4)


def test_recording_without_standard_pair_has_no_descriptors(tmp_path):
    signal = open_file_signal(write_edf(tmp_path / "a.edf", {"C3": make_noise(20), "C4": make_noise(20, 1)}))
    (span,) = make_spans(signal.segments, 5, 2.5)
    assert prepare_descriptors(signal, span, "standard", DescriptorSettings())["descriptors"].shape == (
        7,
        0,
        9,
    )


def test_summaries_ignore_absent_channels():
    values = np.array([[[4.0], [np.nan], [1], [2], [9]]])
    np.testing.assert_allclose(summarise_channels(values)[0, :, 0], [4, np.std([4, 1, 2, 9]), 1, 3, 9])


def test_feature_limits_impute_clip_and_drop_constant_columns():
    training = np.column_stack([np.arange(1001.0), np.ones(1001), np.full(1001, np.nan)])
    limits = fit_feature_limits(training, ["ramp", "constant", "absent"], 0.001)
    assert limits(np.array([[0, np.inf], [0, 5000], [0, -5]]), ["other", "ramp"]).tolist() == [
        [500],
        [999],
        [1],
    ]
    with pytest.raises(UserError, match="ramp"):
        limits(training, ["a", "b", "c"])


@pytest.mark.parametrize(("background", "weight"), [(20, 10), (4, 4), (1, 1)])
def test_seizure_weight_is_class_ratio_up_to_limit(background, weight):
    assert boosters.compute_class_weights(np.array([True] + [False] * background), 10)[:2].tolist() == [
        weight,
        1,
    ]


def test_capped_sample_is_balanced_across_persons_and_eligible():
    eligible = {"a": np.arange(1000) % 2 == 0, "b": np.ones(10, bool), "c": np.ones(5000, bool)}
    sources = [
        CachedRecording(Recording("", name, name, name, (), (), (), ()), None, None) for name in eligible
    ]
    masks = sample_evenly(
        sources, lambda s: eligible[s.recording.name].copy(), 210, 4, np.random.default_rng(0)
    )
    assert [mask.sum() for mask in masks] == [100, 10, 100]
    assert not masks[0][1::2].any()


def test_halves_concatenate_to_whole_windows(tmp_path):
    signal = open_file_signal(
        write_edf(tmp_path / "a.edf", {"C3-P3": make_noise(40), "C4-P4": make_noise(40, 1)})
    )
    (span,), layout = make_spans(signal.segments, 5, 2.5), Layout("standard", ("C3-P3", "FZ-CZ", "C4-P4"), 2)
    runs = [span.slice_windows(1, 4), span.slice_windows(9, 1)]
    whole, halves = (read_aligned_windows(signal, runs, layout, as_halves) for as_halves in (False, True))
    assert len(halves.microvolts) == 7
    np.testing.assert_array_equal(
        np.dstack(list(halves.microvolts[halves.chunk_indices.T])), whole.microvolts
    )
    assert halves.mask.tolist() == whole.mask.tolist() == [[True, False, True]] * 5


def test_written_simulated_cohort_matches_plan_and_is_marked_simulated(tmp_path):
    root = tmp_path / "simulated"
    planned = simulation.plan_simulated_corpus(
        SimulationSettings(persons=4, recordings=1, minutes=2), root
    ).recordings
    for recording in planned:
        simulation.write_recording(root / recording.name, recording, 0)
    (root / "seizures.csv").write_text(simulation.format_seizure_table(planned))
    corpus = read_corpus(root)
    assert (corpus.recordings, corpus.evidence) == (planned, "simulated")
    assert [bool(recording.seizures) for recording in planned] == [True, True, False, True]
    assert len({recording.channels for recording in planned}) == 3
    simulation.write_recording(tmp_path / "again.edf", planned[0], 0)
    assert (tmp_path / "again.edf").read_bytes() == (root / planned[0].name).read_bytes()
    assert 10 < read_segment(tmp_path / "again.edf", ["C3-P3"])[0].std() < 80
