"""Saved models and `detect`, for every detector."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import resample
from scipy.special import expit, logit
from support.recordings import make_noise, make_sine, open_file_signal, simulate_scalp_eeg, write_edf
from support.workflows import ROOT
from threadpoolctl import threadpool_limits

import ictaflow
from ictaflow.channels.montage import DOUBLE_BANANA
from ictaflow.detectors.legacy_channelwise.detector import LegacyChannelwiseDetector, LegacySettings
from ictaflow.detectors.scoring import Scorer, ScoringLoop
from ictaflow.inference.migrations import FORMAT_VERSION
from ictaflow.preprocessing.signal import Segment
from ictaflow.preprocessing.stay_signal import StaySignal

EEG = simulate_scalp_eeg(120, [(40, 80)], "ann", seed=5)
DETECTORS = ["vae-trees", "cnn-merged", "channelwise"]


@pytest.fixture(scope="module", params=DETECTORS)
def model(request, models):
    return ictaflow.load_model(models[request.param], device="cpu", precision="float32")


@pytest.fixture(scope="module")
def channelwise(models):
    return ictaflow.load_model(models["channelwise"], device="cpu")


def compute_scores(model, path):
    return model.detect(path).scores["score"].to_numpy()


def assert_close(found, expected, mean_gap):
    """Trees can flip on a rounding error, so single windows may differ; the whole must not."""
    assert np.abs(found - expected).mean() < mean_gap


def test_labels_order_units_and_reference_do_not_change_the_scores(model, tmp_path):
    expected, old = (
        compute_scores(model, write_edf(tmp_path / "a.edf", EEG)),
        {"T7": "T3", "T8": "T4", "P7": "T5", "P8": "T6"},
    )
    assert np.ptp(expected) > 1e-3
    renamed = {f"EEG {old.get(name, name).upper()}-LE": EEG[name] for name in sorted(EEG)}
    millivolts = write_edf(tmp_path / "b.edf", renamed, fields={"unit": "mV", "low": -3, "high": 3})
    to_cz = write_edf(tmp_path / "c.edf", {name: values - EEG["Cz"] for name, values in EEG.items()})
    upper = {name.upper(): values for name, values in EEG.items()}
    pairs = [pair.split("-") for pair in (*DOUBLE_BANANA[::-1], "T7-T8")]
    bipolar = write_edf(tmp_path / "d.bdf", {f"{b}-{a}": upper[b] - upper[a] for a, b in pairs}, bdf=True)
    for path in (millivolts, to_cz, bipolar):
        assert_close(compute_scores(model, path), expected, 2e-4)


def test_legacy_ensemble_weights_logits_and_applies_prior(tmp_path):
    fitted = ictaflow.load_model(ROOT / "tests/data/format-3/channelwise", device="cpu").scorer.fitted
    fitted = fitted._replace(candidates=["network", "trees", "ensemble"])
    signal = open_file_signal(write_edf(tmp_path / "a.edf", EEG))

    def logits(**settings):
        table = pd.DataFrame(
            Scorer(LegacyChannelwiseDetector(LegacySettings(**settings)), fitted).score_stay(
                StaySignal.from_signal(signal)
            )
        )
        return logit(table[fitted.candidates].astype(float))

    even, rare = logits(prior=0.5), logits(prior=0.2, network_share=0.25)
    assert np.abs(even["network"] - even["trees"]).mean() > 0.1
    expected = even["network"] / 4 + even["trees"] * 3 / 4 - np.log(4)
    np.testing.assert_allclose(expit(rare["ensemble"]), expit(expected), atol=1e-3)


def test_another_sampling_rate_gives_nearly_the_same_scores(model, tmp_path):
    faster = write_edf(
        tmp_path / "b.edf", {name: resample(values, 120 * 500) for name, values in EEG.items()}, 500
    )
    assert_close(
        compute_scores(model, faster), compute_scores(model, write_edf(tmp_path / "a.edf", EEG)), 0.02
    )


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
        ),
    ],
)
def test_fast_path_agrees_with_float32_on_a_cpu(models, name, device, tmp_path):
    path, plain = (
        write_edf(tmp_path / "a.edf", EEG),
        ictaflow.load_model(models[name], device="cpu", precision="float32"),
    )
    assert_close(
        compute_scores(ictaflow.load_model(models[name], device=device), path),
        compute_scores(plain, path),
        0.01,
    )


def test_flat_time_gaps_and_short_files_are_unanalysed(model, tmp_path):
    flat = {name: np.where(np.arange(len(values)) < 30 * 256, 0, values) for name, values in EEG.items()}
    found = model.detect(write_edf(tmp_path / "a.edf", flat, stamps=[*range(100), *range(500, 520)]))
    table = found.scores
    assert table[table["end_s"] <= 30]["score"].isna().all()
    assert table[table["start_s"] >= 30]["score"].isna().sum() == 1
    assert table[(table["end_s"] > 100) & (table["start_s"] < 500)][
        ["start_s", "end_s"]
    ].to_numpy().tolist() == [[100, 500]]
    assert found.unanalysed_s == pytest.approx(430, abs=3)
    with pytest.raises(ictaflow.UserError, match="too short"):
        model.detect(write_edf(tmp_path / "b.edf", {name: values[:256] for name, values in EEG.items()}))


def test_channelwise_finds_the_seizure_in_any_montage(channelwise, tmp_path):
    for names in (list(EEG), ["F3", "C3", "F4", "C4"]):
        table = channelwise.detect(write_edf(tmp_path / "a.edf", {name: EEG[name] for name in names})).scores
        assert 40 < table["start_s"][table["score"].idxmax()] < 80


def test_channelwise_names_the_channels_that_drove_an_event(channelwise, tmp_path):
    quiet, loud = (
        simulate_scalp_eeg(120, [], "ann", 5, DOUBLE_BANANA),
        simulate_scalp_eeg(120, [(40, 80)], "ann", 5, DOUBLE_BANANA),
    )
    struck = [name for name in DOUBLE_BANANA if name not in DOUBLE_BANANA[4:8] + DOUBLE_BANANA[12:16]]
    events = channelwise.detect(
        write_edf(tmp_path / "a.edf", quiet | {name: 1.3 * loud[name] for name in struck})
    ).events
    assert events and events[0].channels and set(events[0].channels) <= set(struck)


def test_channelwise_scores_a_later_part_alone_as_it_does_in_the_whole(channelwise, tmp_path):
    """This is what `--cores` and a repeated `detect` rest on."""
    seconds = round(channelwise.detector.history_s) + 900
    eeg = simulate_scalp_eeg(seconds, [(seconds - 200, seconds - 160)], "ann", 5, DOUBLE_BANANA[:3])
    signal = open_file_signal(write_edf(tmp_path / "a.edf", eeg))
    *earlier, last = channelwise.scorer.make_spans(signal.segments)
    whole = ScoringLoop(channelwise.scorer).score_spans(StaySignal.from_signal(signal), [*earlier, last])
    part = ScoringLoop(channelwise.scorer).score_spans(StaySignal.from_signal(signal), [last])
    assert np.array_equal(part["probability"], whole["probability"][-last.windows :])


@pytest.mark.parametrize("seconds", [4, 5, 61, 303, 304, 305.5])
def test_channelwise_gives_exactly_the_same_scores_from_its_cached_input(channelwise, tmp_path, seconds):
    signal = open_file_signal(
        write_edf(tmp_path / "a.edf", simulate_scalp_eeg(306, [], "ann", 5, DOUBLE_BANANA[:5]))
    )
    signal.segments = [Segment(0, seconds)]
    detector = channelwise.detector
    with threadpool_limits(1):  # as in a job
        cached = {
            span: {
                name: np.ascontiguousarray(values) for name, values in detector.prepare(signal, span).items()
            }
            for span in channelwise.scorer.make_spans(signal.segments)
        }
    stay_signal = StaySignal.from_signal(signal)
    np.testing.assert_equal(
        channelwise.score_stay(stay_signal, lambda _, span: cached[span]), channelwise.score_stay(stay_signal)
    )


@pytest.mark.parametrize("share", [0.2, 1])
@pytest.mark.parametrize(
    "fault",
    [
        lambda values: 0 * values,
        lambda values: 0 * values + 3000,
        lambda values: np.clip(40 * values, -400, 400),
        lambda values: np.clip(make_sine(3, 60, microvolts=9000), -3000, 3000),
        lambda values: values + make_sine(50, 60, microvolts=2000),
        lambda values: values + make_sine(60, 60, microvolts=150),
    ],
    ids=["flat", "at-rail", "clipped", "clipped-rhythm", "swamped", "humming"],
)
def test_faulty_channels_raise_no_channelwise_event(channelwise, tmp_path, fault, share):
    eeg = simulate_scalp_eeg(60, [], "ben", 3, DOUBLE_BANANA)
    for name in DOUBLE_BANANA[: round(share * 18)]:
        eeg[name][15 * 256 : 45 * 256] = fault(eeg[name])[15 * 256 : 45 * 256]
    assert channelwise.detect(write_edf(tmp_path / "a.edf", eeg)).events == []


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_szcore_evaluation_reads_the_output_as_it_is(models, tmp_path):
    oracle = pytest.importorskip("szcore_evaluation.evaluate")
    for run, (eeg, row) in enumerate(
        [(EEG, "40\t40\tsz"), (simulate_scalp_eeg(120, [], "ben", 3), "0\t120\tbckg")]
    ):
        path = write_edf(tmp_path / f"bids/sub-1/eeg/sub-1_run-{run}_eeg.edf", eeg)
        path.with_name(f"sub-1_run-{run}_events.tsv").write_text(
            f"onset\tduration\teventType\trecordingDuration\n{row}\t120\n"
        )
    write_edf(tmp_path / "bids/sub-1/ecg/sub-1_run-0_ecg.edf", {"ECG": make_noise()})
    ictaflow.detect(models["channelwise"], tmp_path / "bids", out=tmp_path / "out")
    expected = oracle.evaluate_dataset(tmp_path / "bids", tmp_path / "out", tmp_path / "oracle.json")[
        "event_results"
    ]
    assert expected["f1"] == 1
    assert ictaflow.score(tmp_path / "bids", tmp_path / "out")["event_results"] == pytest.approx(expected)


def test_model_does_not_change_torch_state(models, tmp_path):
    def state():
        settings = torch.are_deterministic_algorithms_enabled(), torch.is_grad_enabled()
        return torch.get_num_threads(), settings, torch.get_rng_state().tolist()

    directory = models["cnn-merged"]
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        before = state()
        ictaflow.load_model(directory).detect(write_edf(tmp_path / "a.edf", EEG))
        assert state() == before
    finally:
        torch.set_num_threads(threads)
    with pytest.raises(ictaflow.UserError, match="device is 'gpu'; the choices are auto, cpu, cuda"):
        ictaflow.load_model(directory, device="gpu")


def edit_manifest(directory, **changes):
    path = directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda directory: (directory / "vae.safetensors").write_bytes(b"cut"),
            "vae.safetensors: truncated or altered",
        ),
        (lambda directory: (directory / "selection.json").unlink(), "selection.json: missing"),
        (lambda directory: (directory / "model.json").write_text('{"format'), "not valid JSON"),
        (lambda directory: edit_manifest(directory, hop_s=1), "model.json: altered"),
        (lambda directory: edit_manifest(directory, format_version=FORMAT_VERSION + 1), "upgrade ictaflow"),
        (shutil.rmtree, "not a saved model"),
    ],
)
def test_damaged_or_newer_model_is_refused(models, tmp_path, damage, cause):
    damage(shutil.copytree(models["vae-trees"], tmp_path / "model"))
    with pytest.raises(ictaflow.UserError, match=cause):
        ictaflow.load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version, name)
        for version in sorted(int(path.name.split("-")[1]) for path in ROOT.glob("tests/data/format-*"))
        for name in json.loads((ROOT / f"tests/data/format-{version}/scores.json").read_text())
    ],
)
@pytest.mark.slow
def test_models_saved_in_every_format_still_give_their_scores(version, name, tmp_path):
    """These models were fitted on simulated EEG and must never be saved again."""
    directory, growth = ROOT / f"tests/data/format-{version}", np.linspace(0, 1, 40 * 256) ** 2
    eeg = {
        label: 20 * np.sin(np.arange(40 * 256) ** 1.3 / (40 + n))
        + n * growth * make_sine(3, 40, microvolts=12)
        for n, label in enumerate(EEG)
    }
    found = compute_scores(
        ictaflow.load_model(directory / name, device="cpu", precision="float32"),
        write_edf(tmp_path / "a.edf", eeg),
    )
    assert_close(found, json.loads((directory / "scores.json").read_text())[name], 2e-3)


@pytest.mark.parametrize(("version", "encode"), [(1, "windows"), (2, "halves")])
def test_saved_vae_encodes_as_it_did_when_its_trees_were_fitted(version, encode):
    model = ictaflow.load_model(ROOT / f"tests/data/format-{version}/vae-trees")
    assert model.detector.settings.encode == encode


@pytest.mark.slow
def test_cli_and_check_import_no_heavy_library():
    code = "import sys, ictaflow.cli, ictaflow.workflow.session; ictaflow.check('simulated'); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "lightgbm", "catboost", "xgboost", "snakemake"} & set(modules)
