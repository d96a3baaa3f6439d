"""Each pipeline stage in one process on one core, compared with the baseline and other libraries."""

from functools import cache, partial

import numpy as np
import pandas as pd
import torch

from benchmarks import baseline
from benchmarks.harness import measure_cpu_interleaved, measure_cpu_s, print_header, print_row
from ictaflow.calibration.search import ValidationScores, measure_operating_points
from ictaflow.calibration.settings import CalibrationSettings
from ictaflow.channels.montage import STANDARD_PAIRS, Layout
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.datasets.simulation import CHANNEL_LISTS
from ictaflow.detectors.cnn_rnn import preprocessing
from ictaflow.detectors.cnn_rnn.network import CnnRnnNetwork
from ictaflow.detectors.cnn_rnn.settings import CnnSettings, PreprocessingSettings
from ictaflow.detectors.vae_trees import descriptors
from ictaflow.detectors.vae_trees.classifiers import FeatureSelection
from ictaflow.detectors.vae_trees.descriptors import FeatureExtractor
from ictaflow.detectors.vae_trees.settings import BANDS_HZ, DescriptorSettings, VaeSettings, VaeTreesSettings
from ictaflow.detectors.vae_trees.vae import VaeEncoder, train_vae
from ictaflow.files import read_json, read_network_metadata
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.signal import TICK_SAMPLES, label_windows, make_spans
from ictaflow.training import boosters
from ictaflow.training.networks import Lesson, choose_compute, to_channels_last, train
from ictaflow.training.settings import Hardware, Training

LAYOUT = Layout("standard", STANDARD_PAIRS, 11)
_TRAINING_WINDOW_COUNT = 1024


def _open_signal(path):
    return open_signal(read_header(path))[0]


def _compute_descriptors(signal):
    return [
        (span, descriptors.prepare_descriptors(signal, span, "standard", DescriptorSettings())["descriptors"])
        for span in make_spans(signal.segments, 5, 2.5)
    ]


@cache
def build_baseline_stages(workspace):
    """Return the baseline's stages on an hour of 23 channels, after checking its features against ictaflow's."""
    path = workspace.get_recording(60, CHANNEL_LISTS[0])
    fit_directory = workspace.get_model("vae-trees").parent / "final"
    vae = baseline.BaselineVae(21).load_weights(fit_directory / "vae.safetensors")
    scale_uv = read_network_metadata(fit_directory / "vae.safetensors")["scale_uv"]
    windows = baseline.split_windows(baseline.read_edf(path, STANDARD_PAIRS))
    baseline_descriptors = np.array([baseline.compute_descriptors(window) for window in windows])
    expected_features = baseline.compute_features(windows, baseline_descriptors, vae, scale_uv)
    signal = _open_signal(path)
    extract_hybrid_features = FeatureExtractor(
        VaeEncoder(fit_directory / "vae.safetensors", VaeSettings().input_limit, Hardware("cpu", "float32")),
        LAYOUT,
        VaeTreesSettings(),
    )
    actual_features = np.vstack(
        [extract_hybrid_features(signal, [span], values)[0] for span, values in _compute_descriptors(signal)]
    )
    np.testing.assert_allclose(actual_features, expected_features, rtol=2e-3, atol=2e-3)
    rows = FeatureSelection.from_json(read_json(fit_directory / "selection.json"))(
        actual_features, extract_hybrid_features.names
    )
    predictors = [
        boosters.make_predictor(name, boosters.load_booster(name, fit_directory / "boosters"), 1)
        for name in boosters.BOOSTER_FILES
    ]
    scores = predictors[0](rows)
    return {
        "read": lambda: baseline.split_windows(baseline.read_edf(path, STANDARD_PAIRS)),
        "descriptors": lambda: [baseline.compute_descriptors(window) for window in windows],
        "vae": lambda: baseline.compute_features(windows, baseline_descriptors, vae, scale_uv),
        "booster": lambda: [
            predict(rows[index :: len(predictors)]) for index, predict in enumerate(predictors)
        ],
        "grid": lambda: baseline.count_calibration_grid(scores, scores > 0.5, np.linspace(0, 1, 481)),
    }


def benchmark_reading_and_descriptors(workspace):
    import mne
    from mne_features.feature_extraction import extract_features

    path, baseline_stages = workspace.get_recording(60, CHANNEL_LISTS[0]), build_baseline_stages(workspace)
    signal, tick_count = _open_signal(path), 7200
    microvolts = signal.read(STANDARD_PAIRS, 0, 0, tick_count)[0]
    windows = baseline.split_windows(microvolts).astype(float)
    band_edges_hz = np.array([band[1:] for band in BANDS_HZ], float)
    functions = ["std", "ptp_amp", "line_length", "hjorth_mobility", "pow_freq_bands"]
    options = {"pow_freq_bands__freq_bands": band_edges_hz}

    def read_signal():
        uncached_signal = _open_signal(path)
        return [
            uncached_signal.read(STANDARD_PAIRS, 0, first, first + 600)[0]
            for first in range(0, tick_count, 600)
        ]

    def read_with_mne():
        return mne.io.read_raw_edf(path, preload=True, verbose="error")

    def filter_with_mne():
        read_with_mne().notch_filter([50, 60], verbose="error").filter(1, 25, method="iir", verbose="error")

    def compute_descriptors():
        for span in make_spans(signal.segments, 5, 2.5):
            descriptors.compute_descriptors(
                microvolts[:, span.first_tick * TICK_SAMPLES : span.stop_tick * TICK_SAMPLES],
                span,
                DescriptorSettings(),
            )

    def read_and_filter():
        return [preprocessing.apply_filters(chunk, PreprocessingSettings()) for chunk in read_signal()]

    print_header("An hour of 23 channels", "ictaflow, CPU s", "Other", "Its CPU s", "Ratio")
    for stage, run_ictaflow, name, run_other in (
        ("Reading", read_signal, "baseline", baseline_stages["read"]),
        ("Reading", read_signal, "MNE", read_with_mne),
        ("Reading and filtering", read_and_filter, "MNE", filter_with_mne),
        ("Descriptors", compute_descriptors, "baseline", baseline_stages["descriptors"]),
        (
            "Descriptors",
            compute_descriptors,
            "mne-features",
            lambda: extract_features(windows, 256, functions, options),
        ),
    ):
        ictaflow_s, other_s = measure_cpu_interleaved({"ictaflow": run_ictaflow, "other": run_other}).values()
        print_row(stage, ictaflow_s, name, other_s, other_s / ictaflow_s)


def _train_baseline_epoch(network, loss, data):
    optimiser = torch.optim.AdamW(network.parameters())
    for rows in np.split(np.random.default_rng(0).permutation(len(data)), len(data) // 64):
        optimiser.zero_grad()
        loss(data[rows]).backward()
        optimiser.step()


def _generate_noise_windows(window_count):
    """Return windows for the VAE, and for `cnn-merged`."""
    rng = np.random.default_rng(0)
    return [rng.normal(0, 30, (window_count, *shape)).astype(np.float32) for shape in ((21, 1280), (4, 512))]


def _compute_cross_entropy(network, batch):
    batch = torch.as_tensor(batch)
    labels = torch.arange(len(batch), device=batch.device) % 2
    return torch.nn.functional.cross_entropy(network(batch), labels)


def build_epoch_functions(window_count):
    """Return, by network, a function of a `Compute` that trains for one epoch of `window_count` windows."""
    vae_windows, cnn_windows = _generate_noise_windows(window_count)
    sample = vae_windows.astype(np.float16), np.ones(vae_windows.shape[:2], bool)
    batches = [[batch] for batch in np.split(cnn_windows, window_count // 64)]

    def train_vae_epoch(compute):
        train_vae(sample, [array[:2] for array in sample], VaeSettings(epochs=1), compute, 0)

    def train_cnn_epoch(compute):
        network = to_channels_last(CnnRnnNetwork("cnn-merged", 4, CnnSettings()))
        lesson = Lesson(
            lambda _: batches, partial(_compute_cross_entropy, network), lambda: {"validation_loss": 0}, len
        )
        train(network, lesson, Training(epochs=1), compute, 0)

    return {"VAE": train_vae_epoch, "cnn-merged": train_cnn_epoch}


@cache
def measure_training_rates():
    """Return windows a CPU second, by network and by `baseline` or precision."""
    vae_windows, cnn_windows = _generate_noise_windows(_TRAINING_WINDOW_COUNT)
    vae, merged = baseline.BaselineVae(21), baseline.BaselineCnnMerged()

    def compute_vae_loss(batch):
        mean, log_variance, errors = vae(baseline.scale_batch(batch, 30))
        return (
            2000 * errors.mean() + 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=1).mean()
        )

    functions = {
        ("VAE", "baseline"): partial(_train_baseline_epoch, vae, compute_vae_loss, vae_windows),
        ("cnn-merged", "baseline"): partial(
            _train_baseline_epoch, merged, partial(_compute_cross_entropy, merged), cnn_windows
        ),
    }
    for name, train_epoch in build_epoch_functions(_TRAINING_WINDOW_COUNT).items():
        for precision in ("auto", "float32"):
            functions[name, precision] = partial(train_epoch, choose_compute(Hardware("cpu", precision)))
    return {key: _TRAINING_WINDOW_COUNT / cpu_s for key, cpu_s in measure_cpu_interleaved(functions).items()}


def benchmark_training(workspace):
    rates = measure_training_rates()
    print_header("Training, windows a CPU second", "Baseline", "ictaflow", "Ratio", "In float32", "Ratio")
    for name in ("VAE", "cnn-merged"):
        baseline_rate, auto_rate, float32_rate = (
            rates[name, kind] for kind in ("baseline", "auto", "float32")
        )
        print_row(
            name,
            baseline_rate,
            auto_rate,
            auto_rate / baseline_rate,
            float32_rate,
            float32_rate / baseline_rate,
        )


def simulate_scored_recordings(hour_count, hop_s, person, rng):
    """Yield hour-long recordings, a fifth of them with a seizure, and noisy scores for them."""
    start_s = np.arange(0, 3595, hop_s, dtype=float)
    for index in range(hour_count):
        seizures = (Seizure(1000, 1060),) * (index % 5 == 0)
        labels = label_windows(start_s, start_s + 5, seizures)
        logits = np.convolve(rng.normal(size=len(labels)), np.ones(9) / 2, "same") - 4 + 6 * labels
        table = pd.DataFrame(
            {
                "start_s": start_s,
                "end_s": start_s + 5,
                "seizure": labels,
                "raw_score": np.float32(1 / (1 + np.exp(-logits))),
            }
        )
        yield Recording("simulated", str(index), person, person, ((0, 3600),), (), (), seizures), table


def benchmark_calibration(workspace):
    scored_recordings = [
        scored_recording
        for index in range(5)
        for scored_recording in simulate_scored_recordings(40, 2.5, str(index), np.random.default_rng(index))
    ]
    print_header("Calibration over 200 hours", "CPU s a booster")
    for objective in ("window-f1", "event-f1"):
        settings = CalibrationSettings(
            objective=objective, smoothing_s=[0, 7.5, 12.5, 22.5], min_run_s=[0, 5, 10]
        )
        settings = settings.fill_defaults({}, little_background=False)
        print_row(
            objective,
            measure_cpu_s(
                lambda settings=settings: measure_operating_points(
                    ValidationScores(scored_recordings, 2.5), ["raw_score"], settings
                ),
                1,
            ),
        )
    print_row("baseline, window-f1", 200 * measure_cpu_s(build_baseline_stages(workspace)["grid"]))
