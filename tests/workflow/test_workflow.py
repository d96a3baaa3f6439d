"""The real Snakefile: what it makes, what it reruns, and what cannot leak."""

import json
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest
from support.recordings import simulate_scalp_eeg, write_edf
from support.workflows import Checkout, read_directory_files, write_cohort

import ictaflow
from ictaflow.inference.pseudonyms import pseudonymise

FOLD = "vae-trees/folds/ann"
TEST_OUTPUTS = ("scores.parquet", "metrics.json")


@pytest.fixture
def checkout(finished, tmp_path):
    return finished.copy(tmp_path)


def get_file_names(paths):
    return {path.rpartition("/")[2] for path in paths}


def test_run_writes_documented_files(finished):
    table = pd.read_csv(finished.results / "vae-trees/metrics.tsv", sep="\t", index_col="person")
    assert list(table.index) == ["ann", "ben", "cho", "dee", "always-on"]
    assert table["roc_auc"].iloc[:4].mean() > 0.8 and table["roc_auc"].iloc[4] == 0.5
    assert {"roc_auc_unsmoothed", "average_precision", "false_events_per_day", "evidence"} <= set(table)
    persons = json.loads((finished.results / FOLD / "persons.json").read_text())
    assert (persons["test"], sorted(persons["train"] + persons["validation"])) == (
        ["ann"],
        ["ben", "cho", "dee"],
    )
    assert not any(b"Zebulon" in content for content in read_directory_files(finished.results).values())


def test_second_run_does_nothing(checkout):
    assert "Nothing to be done" in checkout.run_snakemake("all")


@pytest.mark.parametrize("detector", ["vae-trees", "cnn-merged", "channelwise"])
def test_detect_on_held_out_file_equals_fold_scores(finished, detector):
    fold = sorted((finished.results / detector / "folds").iterdir())[0]
    stored = pd.read_parquet(fold / "scores.parquet")
    detected = ictaflow.load_model(fold / "model").detect(finished.data / stored["recording"][0]).scores
    np.testing.assert_array_equal(detected, stored[["start_s", "end_s", "score"]])


def test_replacing_held_out_person_changes_no_fitted_file(finished, checkout):
    (person,) = json.loads((checkout.results / "channelwise/folds/1/persons.json").read_text())["test"]
    folds = [f"vae-trees/folds/{person}", "cnn-merged/folds/1", "channelwise/folds/1"]
    targets = [f"results/{fold}/metrics.json" for fold in folds]
    write_cohort(checkout.data, [person], seizure=(10, 30), seed=9)
    assert get_file_names(
        path for path in checkout.get_pending_outputs(*targets) if not path.startswith("data/")
    ) == set(TEST_OUTPUTS)
    for fold in folds:  # refitted from scratch, since cached files would be equal anyway
        shutil.rmtree(checkout.results / fold)
    checkout.run_snakemake(*targets)
    for fold in folds:
        before, after = (
            read_directory_files(finished.results / fold),
            read_directory_files(checkout.results / fold),
        )
        assert before.keys() == after.keys()
        assert {name for name in before if before[name] != after[name]} == set(TEST_OUTPUTS)


def test_deleted_fold_is_rebuilt_alone_and_identical(finished, checkout):
    shutil.rmtree(checkout.results / FOLD)
    outside = {path for path in checkout.get_pending_outputs() if not path.startswith(FOLD)}
    assert outside == {"vae-trees/metrics.tsv", "vae-trees/tables", "report", "report.html"}
    checkout.run_snakemake(f"results/{FOLD}/metrics.json")
    assert read_directory_files(checkout.results / FOLD) == read_directory_files(finished.results / FOLD)


def test_pending_outputs_do_not_depend_on_snakemake_metadata(checkout):
    checkout.configure(split={"seed": 1, "validation_share": 0.5})
    expected = checkout.get_pending_outputs()
    assert f"{FOLD}/vae.safetensors" in expected
    shutil.rmtree(checkout.directory / ".snakemake")
    assert checkout.get_pending_outputs() == expected


def test_calibration_setting_refits_nothing(checkout):
    checkout.configure(calibration={"specificity": 0.9})
    expected = {
        "operating_point.json",
        "model",
        *TEST_OUTPUTS,
        "metrics.tsv",
        "tables",
        "report",
        "report.html",
    }
    assert get_file_names(checkout.get_pending_outputs()) == expected


def test_feature_code_edit_reruns_only_features_and_downstream(checkout):
    with (checkout.directory / "src/ictaflow/detectors/vae_trees/descriptors.py").open("a") as file:
        file.write("_FLOOR = 1e-2\n")
    pending = checkout.get_pending_outputs()
    assert f"{FOLD}/features.parquet" in pending and any(
        path.startswith("data/prepared/descriptors") for path in pending
    )
    assert not any(
        path.endswith(".safetensors") or path.startswith(("data/shards", "cnn", "channelwise"))
        for path in pending
    )


def test_comment_or_docstring_edit_reruns_nothing(checkout):
    for path in (checkout.directory / "src").rglob("*.py"):
        path.write_text(path.read_text().replace('"""', '"""Reworded. ', 1) + "# A remark.\n")
    assert checkout.get_pending_outputs() == set()


def test_dry_run_with_other_settings_invalidates_nothing(checkout):
    checkout.configure(seed=3)
    assert f"{FOLD}/vae.safetensors" in checkout.get_pending_outputs()
    checkout.configure(seed=0)
    assert checkout.get_pending_outputs() == set()


def test_restoring_settings_reruns_replaced_output(checkout):
    target = f"results/{FOLD}/operating_point.json"
    checkout.configure(calibration={"specificity": 0.5})
    checkout.run_snakemake(target)
    checkout.configure(calibration={"specificity": 0.95})
    assert checkout.get_pending_outputs(target) == {f"{FOLD}/operating_point.json"}


@pytest.mark.parametrize("detector", ["vae-trees", "cnn-merged", "channelwise"])
def test_library_fit_equals_workflow_model(finished, models, detector):
    library_files, workflow_files = (
        read_directory_files(models[detector]),
        read_directory_files(finished.results / detector / "model"),
    )
    actual, expected = (json.loads(files.pop("model.json")) for files in (library_files, workflow_files))
    assert library_files == workflow_files
    assert (actual["operating_point"], actual["inputs"]) == (expected["operating_point"], expected["inputs"])


def test_report_edit_reruns_only_report(checkout):
    with (checkout.directory / "src/ictaflow/report/templates/report.html").open("a") as file:
        file.write("<p>More</p>")
    assert checkout.get_pending_outputs() == {"report.html"}
    with (checkout.directory / "src/ictaflow/report/contents.py").open("a") as file:
        file.write("print('Writing the report')\n")
    assert checkout.get_pending_outputs() == {"report", "report.html"}


def test_changed_annotation_refits_without_rebuilding_shards(checkout):
    table = checkout.data / "seizures.csv"
    table.write_text(table.read_text().replace("ann,40", "ann,41"))
    pending = checkout.get_pending_outputs()
    assert {path for path in pending if path.startswith("data/")} == {"data/audit.json"}
    assert {"vae-trees/folds/ben/vae.safetensors", "cnn-merged/model", f"{FOLD}/metrics.json"} <= pending
    assert f"{FOLD}/vae.safetensors" not in pending


def test_new_person_rebuilds_no_other_shard(checkout):
    write_cohort(checkout.data, ["eve"])
    assert get_file_names(path for path in checkout.get_pending_outputs() if path.startswith("data/")) == {
        "eve.parquet",
        "audit.json",
    }


def test_new_test_corpus_refits_nothing(checkout):
    write_cohort(checkout.directory / "other", ["eve"])
    checkout.configure(test="other")
    pending = checkout.get_pending_outputs()
    assert "channelwise/tests/other/scores.parquet" in pending and "model" not in get_file_names(pending)


@pytest.mark.slow
def test_user_directory_at_output_path_is_kept(tmp_path):
    checkout = Checkout.with_cohort(tmp_path)
    (checkout.results / "report").mkdir(parents=True)
    (checkout.results / "report/thesis.txt").write_text("mine")
    assert "so it is kept" in checkout.run_snakemake("all", status=1)
    assert (checkout.results / "report/thesis.txt").exists()


USER_RULES = """
rule user_params:
    output: "results/params.txt"
    params: gain=1
    shell: "echo {params.gain} > {output}"

rule user_code:
    output: "results/code.txt"
    shell: "echo first > {output}"

rule user_input:
    input: "clinic/ann.edf", "clinic/ben.edf"
    output: "results/input.txt"
    shell: "echo {input} > {output}"
"""


@pytest.mark.slow
def test_user_rules_keep_rerun_triggers_and_step_rules_ignore_moved_data(tmp_path):
    original = Checkout.with_cohort(tmp_path / "original", detectors=["channelwise"])
    with (original.directory / "Snakefile").open("a") as file:
        file.write(USER_RULES)
    expected = {"params.txt", "code.txt", "input.txt"}
    targets = [f"results/{name}" for name in (*expected, "data/shards/clinic/ann.parquet")]
    original.run_snakemake(*targets)
    moved = Checkout(original.directory.rename(tmp_path / "moved"))
    snakefile = moved.directory / "Snakefile"
    edited = snakefile.read_text().replace("gain=1", "gain=2").replace("echo first", "echo second")
    snakefile.write_text(edited.replace(', "clinic/ben.edf"', ""))
    assert moved.get_pending_outputs(*targets) == expected


def test_experiments_share_equivalent_network(checkout):
    variant = {"detector": "vae-trees", "vae_trees": {"refinement": {"use": "vae"}}}
    checkout.configure(experiments={"vae-trees": {"detector": "vae-trees"}, "ablation": variant})
    assert "epoch 1" not in checkout.run_snakemake("results/ablation/folds/ann/selection.json")
    selected = json.loads((checkout.results / "ablation/folds/ann/selection.json").read_text())["names"]
    assert selected and all(name.startswith("vae:") for name in selected)


def test_enough_background_calibrates_on_validation_persons(checkout):
    checkout.configure(split={"little_background_h": 0}, vae_trees={"windows": {"layout": "by-name"}})
    checkout.run_snakemake(f"results/{FOLD}/metrics.json")
    metrics = json.loads((checkout.results / FOLD / "metrics.json").read_text())
    persons, point = (
        json.loads((checkout.results / FOLD / "persons.json").read_text()),
        metrics["operating_point"],
    )
    assert point["objective"] == "window-f1"
    assert point["persons"] == sorted(map(pseudonymise, persons["validation"]))
    assert set(pd.read_parquet(checkout.results / FOLD / "features.parquet")["person"]) == set(
        persons["train"]
    )
    assert "C3-REF" in metrics["layout"]["channels"]


@pytest.mark.slow
def test_signal_shared_by_two_persons_blocks_metrics_and_model(tmp_path):
    checkout = Checkout.with_cohort(tmp_path, detectors=["cnn-ft"])
    copy = {
        f"EEG {name}": -2 * values[7 * 256 :]
        for name, values in simulate_scalp_eeg(120, [(40, 80)], "ann").items()
    }
    write_edf(checkout.data / "ben.edf", copy)
    assert "hold the same signal under two persons" in checkout.run_snakemake("all", status=1)
    assert not (checkout.results / "cnn-ft/model").exists() and not list(
        checkout.results.rglob("metrics.*[vn]")
    )


def test_invalid_config_or_target_gets_error_message(checkout):
    assert "whose folds are" in checkout.run_snakemake(
        "results/vae-trees/folds/zed/metrics.json", "-n", status=1
    )
    message = checkout.run_snakemake("all", "--config", "dat=x", status=1)
    assert "did you mean data?" in message and "Traceback" not in message


def test_running_workflow_keeps_its_config_and_lock(finished, checkout):
    shutil.rmtree(checkout.results / FOLD)
    first_run = checkout.start(f"results/{FOLD}/metrics.json")
    while not (checkout.results / FOLD / "layout.json").exists() and first_run.poll() is None:
        time.sleep(0.05)
    checkout.configure(seed=7)
    first_run.send_signal(signal.SIGSTOP)  # or on a busy machine it may end before the second run has started
    try:
        assert "another run is using this directory" in checkout.run_snakemake("all", status=1)
    finally:
        first_run.send_signal(signal.SIGCONT)
    assert first_run.wait() == 0
    assert read_directory_files(checkout.results / FOLD) == read_directory_files(finished.results / FOLD)


def test_workflow_passes_lint_and_builds_snakemake_report(checkout):
    assert "Congratulations" in checkout.run_snakemake("--lint")
    checkout.run_snakemake("--report", "snakemake.html")
    assert "metrics.tsv" in (checkout.directory / "snakemake.html").read_text()
