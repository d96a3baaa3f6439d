"""No file of a model holds a file name, directory name or person id, yet the model recognises its data."""

import json
import shutil

import pytest
from support.recordings import simulate_scalp_eeg, write_edf
from support.workflows import QUICK_CONFIG, ROOT, read_directory_files, write_cohort

import ictaflow
from ictaflow import UserError
from ictaflow.config import merge_settings
from ictaflow.datasets.cohort import read_corpus
from ictaflow.evaluation.leakage import hash_all_samples, hash_sampled_blocks
from ictaflow.files import hash_json
from ictaflow.inference.manifest import read_manifest
from ictaflow.inference.pseudonyms import pseudonymise


def find_names(model_directory):
    return [
        name
        for name, content in read_directory_files(model_directory).items()
        if b"quixote" in content.lower()
    ]


def write_patient(directory, person, file_name, seed=0):
    write_edf(directory / file_name, simulate_scalp_eeg(120, [(40, 80)], "ida", seed))
    (directory / "seizures.csv").write_text(f"file,person,onset_s,offset_s\n{file_name},{person},40,80\n")
    return directory


def test_pseudonyms_are_stable_across_releases():
    assert [pseudonymise(name) for name in ("Ann", "ann", "PN00")] == [
        "id-cec78459472e",
        "id-cec78459472e",
        "pn00",
    ]


@pytest.mark.slow
def test_fit_adapt_and_calibrate_save_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr("ictaflow.detectors.channelwise.adaptation._SAMPLE_COUNT", 30)
    persons = [f"Quixote_{letter}" for letter in "abc"]
    data = write_cohort(tmp_path / "Quixote", persons)
    config = merge_settings(
        QUICK_CONFIG, {"split": {"validation_persons": persons[:1]}, "channelwise": {"scenes": 30}}
    )
    model = ictaflow.fit(data, out=tmp_path / "fitted", detector="channelwise", config=config)
    # The copies inherit the whole manifest, and their summaries get every caution that is about a person.
    model = ictaflow.calibrate(model, data, out=tmp_path / "calibrated", false_per_day=1000)
    assert "trained on some of these persons" in str(ictaflow.load_model(model))
    assert find_names(model) == []
    model = "builtin"
    for person in persons[:2]:
        patient = write_patient(tmp_path / person, person, f"{person}.edf")
        model = ictaflow.adapt(model, patient, out=tmp_path / f"{person}-model")
    assert "adapted to another person id" in str(ictaflow.load_model(model))
    assert find_names(model) == []


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_older_model_recognises_its_training_persons(version, tmp_path):
    data = write_patient(tmp_path / "clinic", "Ann", "a.edf")
    with pytest.raises(UserError, match="clinic/Ann is among the training persons"):
        ictaflow.evaluate(ROOT / f"tests/data/format-{version}/channelwise", data, out=tmp_path / "tested")


@pytest.mark.parametrize(("key", "message"), [("inputs", "trained on"), ("spot_digests", "adapted on")])
def test_copy_of_a_format_4_model_drops_its_names_and_recognises_its_recordings(key, message, tmp_path):
    seen = read_corpus(write_patient(tmp_path / "Quixote", "Quixote", "Quixote.edf"))
    source = shutil.copytree(ROOT / "tests/data/format-4/channelwise", tmp_path / "source")
    manifest = json.loads(
        (source / "model.json").read_text().replace("clinic", "Quixote").replace('"ann', '"Quixote')
    )
    del manifest["checksum"]
    adapted = (
        "Adapted to Quixote of Quixote (excerpt), on 7.0 min with 2 seizures.\n"
        "Its source was adapted to Quixote and Quixote.2. If that is someone else, start afresh."
    )
    calibrated = (
        "Calibrated on Quixote (excerpt) and Quixote-2 (simulated) for 0.5 false events a day, which left it.\n"
        "The model was trained on Quixote/a, Quixote/b and 3 more, so expect more false events on others."
    )
    manifest["derived_from"] = [
        {"kind": "adapt", "summary": adapted, "person": "Quixote", "spot_digests": {"Quixote/a.edf": "0"}},
        {"kind": "calibrate", "summary": calibrated, "inputs": {"Quixote/a.edf": "0"}},
    ]
    if key == "inputs":
        manifest[key] = hash_all_samples([seen])
    else:
        manifest["derived_from"][0][key] = hash_sampled_blocks(seen, seen.recordings)
    (source / "model.json").write_text(json.dumps(manifest | {"checksum": hash_json(manifest)}))

    other = write_patient(tmp_path / "other", "p1", "a.edf", seed=1)
    (other / "seizures.csv").write_text("file,person,onset_s,offset_s\na.edf,p1,,\n")
    copy = ictaflow.calibrate(source, other, out=tmp_path / "copy")
    assert find_names(copy) == []
    summaries = [step["summary"] for step in read_manifest(copy)["derived_from"]]
    assert summaries[0].startswith("Adapted to one patient (excerpt), on 7.0 min with 2 seizures.")
    assert summaries[1].startswith("Calibrated for 0.5 false events a day")
    renamed = write_patient(tmp_path / "renamed", "p2", "b.edf")
    with pytest.raises(UserError, match=rf"(?s){message}.*renamed/p2 has b.edf"):
        ictaflow.evaluate(copy, renamed, out=tmp_path / "tested")
