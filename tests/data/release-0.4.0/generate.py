"""The script that wrote this directory, kept as the record of its method. It runs only with release 0.4.0."""

import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import ictaflow

sys.path.insert(0, str(Path(__file__).parents[2]))
import test_compatibility as compatibility

TRAINING = {
    "patience": 5,
    "batch_size": 16,
    "learning_rate": 0.003,
    "weight_decay": 0.002,
    "plateau_patience": 2,
}
SHARED_CONFIG = {
    "seed": 7,
    "device": "cpu",
    "precision": "float32",
    "split": {"inner_folds": 2},
    "calibration": {"smoothing_s": [6], "min_run_s": [4], "hold": 1.5, "join_s": 7, "specificity": 0.98},
}
CHANNELWISE = {
    "scenes": 100,
    "staging": {
        **{"patients": 0.6, "few_channels": 0.15, "dispositions": 0.45, "lasting": 0.12, "no_baseline": 0.17},
        **{"seizure_baseline": 0.08, "own_seizures": 0.43, "borrowed_seizures": 0.16, "focal": 0.35},
        **{"simulated_seizures": 0.21, "borrowed_background": 0.19, "artefacts": 0.33, "states": 0.14},
    },
    "width": 12,
    "descent": {"batches": 200, "learning_rate": 0.008, "weight_decay": 0.05, "input_noise": 0.15},
    "real_share": 0.25,
    "hard_share": 0.05,
    "prior": 0.3,
}
CNN = {
    "montage": "bipolar",
    "preprocessing": {
        **{"window_s": 3, "notches_hz": [16.7], "notch_q": 10},
        **{"highpass_hz": 2, "lowpass_hz": 35, "slopes": "stated"},
    },
    "plausible_uv": [0.5, 900],
    "clip": 0.8,
    "hidden": 4,
    "conv_dropout": 0.1,
    "head_dropout": 0.2,
    "training": {
        **TRAINING,
        **{"epochs": 4, "seizure_weight": 2, "overlap_s": 1, "flip": False, "annotated_only": True},
        **{"max_windows": 500, "robust_epochs": 2, "robust_penalty": 0.25},
    },
}


def build_vae_trees_settings(use, booster):
    """Return the settings. Two models are needed, since each non-default `use` leaves out one kind of feature."""
    return {
        "windows": {"window_s": 4, "hop_s": 2, "layout": "by-name"},
        "descriptors": {
            "bands_hz": [["slow", 1, 6], ["middle", 6, 15], ["fast", 15, 45]],
            "mains_hz": [16.7],
        },
        "vae": {
            **TRAINING,
            **{"epochs": 2, "latent": 8, "filters": [4, 4, 8, 8], "dropout": 0.05, "beta": 0.5},
            **{"reconstruction_weight": 500, "max_windows": 300, "margin_s": 2, "input_limit": 3},
        },
        "encode": "windows",
        "sampling": {"background_ratio": 5, "background_run": 2, "max_background_windows": 1000},
        "refinement": {
            "use": use,
            "unexplained": False,
            "clip_quantile": 0.01,
            "keep": 12,
            "selector_trees": 8,
        },
        "boosters": {
            **{"names": [booster], "trees": 15, "learning_rate": 0.25, "depth": 3},
            **{"feature_share": 0.6, "max_seizure_weight": 3},
        },
    }


MODELS = {
    "channelwise": ("channelwise", {"channelwise": CHANNELWISE}),
    "cnn-gru": ("cnn-gru", {"cnn": CNN}),
    "vae-trees-descriptors": (
        "vae-trees",
        {"vae_trees": build_vae_trees_settings("descriptors", "catboost")},
    ),
    "vae-trees-vae": ("vae-trees", {"vae_trees": build_vae_trees_settings("vae", "xgboost")}),
}


def fit_models(corpus):
    for name, (detector, config) in MODELS.items():
        path = compatibility.RELEASE_DIRECTORY / "models" / name
        ictaflow.fit(corpus, out=path, detector=detector, config=SHARED_CONFIG | config)
        settings = compatibility.load_model(path).detector.settings
        defaults = compatibility.flatten_settings(type(settings)().model_dump())
        assert not [
            key
            for key, value in compatibility.flatten_settings(settings.model_dump()).items()
            if value == defaults[key]
        ]


def write_expected(name, model, recordings_directory):
    with tempfile.TemporaryDirectory() as output_directory:
        results = compatibility.run_detect(model, recordings_directory, Path(output_directory))
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 6))
    path = compatibility.RELEASE_DIRECTORY / "expected" / f"{name.replace('/', '_')}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(rounded) + "\n")


def generate_data(scratch):
    compatibility.write_ward(scratch / "ward")
    compatibility.write_short_stay(scratch / "short")
    corpus = compatibility.write_training_corpus(scratch / "clinic")
    patient = compatibility.write_patient_corpus(scratch / "patient")
    fit_models(corpus)
    for name in compatibility.LONG_STAY_MODELS:
        write_expected(name, name, scratch / "ward/bed-1")
    for name in compatibility.SHORT_STAY_MODELS:
        write_expected(name, name, scratch / "short")
    fitted = ictaflow.fit(
        corpus, out=scratch / "fitted", detector="channelwise", config=compatibility.FIT_CONFIG
    )
    write_expected("fit", fitted, scratch / "short")
    source = compatibility.RELEASE_DIRECTORY / "models/channelwise"
    adapted = ictaflow.adapt(source, patient, out=compatibility.RELEASE_DIRECTORY / "models/adapted")
    write_expected("adapt", adapted, scratch / "short")
    ictaflow.detect(
        compatibility.load_model("builtin"),
        scratch / "ward",
        out=compatibility.RELEASE_DIRECTORY / "detections",
    )


if __name__ == "__main__":
    assert version("ictaflow") == "0.4.0"
    with tempfile.TemporaryDirectory() as scratch:
        generate_data(Path(scratch))
