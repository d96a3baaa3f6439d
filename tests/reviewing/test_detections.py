"""Which detections the page shows for each recording."""

import json
import shutil

import numpy as np
import pytest
from support.recordings import make_noise, simulate_scalp_eeg, write_edf
from support.reviews import extract_study_json

import ictaflow

pytest_plugins = ["support.review_fixtures"]

BRAINVISION_HEADER = """Brain Vision Data Exchange Header File Version 1.0
[Common Infos]
DataFile=a.eeg
DataFormat=BINARY
DataOrientation=MULTIPLEXED
NumberOfChannels=2
SamplingInterval=3906.25
[Binary Infos]
BinaryFormat=IEEE_FLOAT_32
[Channel Infos]
Ch1=C3,,1,uV
Ch2=P3,,1,uV
"""


def read_detection_counts(path, study):
    """Build the page for `path`, and return each displayed file's number of detections."""
    page = ictaflow.review(path, study.detections_directory, out=study.output_directory)
    stays = json.loads(extract_study_json(page.read_text()))["stays"]
    return {file["file"]: len(file["detections"]) for stay in stays for file in stay["recordings"]}


@pytest.fixture(scope="module")
def signals():
    return simulate_scalp_eeg(150, [(90, 125)], "ida", 0)


@pytest.mark.slow
def test_superseded_result_is_not_shown(study, signals):
    path = write_edf(study.directory / "p1/a.edf", signals)
    for detected_path, threshold, expected_count in (
        (study.directory, None, 1),
        (path, 0.99999, 0),
        (study.directory, None, 1),
    ):
        ictaflow.detect("builtin", detected_path, out=study.detections_directory, threshold=threshold)
        assert read_detection_counts(study.directory, study) == {"p1/a.edf": expected_count}
        assert read_detection_counts(path, study) == {"a.edf": expected_count}


@pytest.mark.slow
def test_results_of_several_directories_are_found_under_their_prefixes(study, signals):
    beds = [study.directory / "bed1", study.directory / "bed2"]
    write_edf(beds[0] / "a.edf", signals)
    write_edf(beds[1] / "a.edf", simulate_scalp_eeg(60, seed=3), patient="2 F X Other")
    ictaflow.detect("builtin", beds, out=study.detections_directory)
    assert [read_detection_counts(bed, study) for bed in beds] == [{"a.edf": 1}, {"a.edf": 0}]
    write_edf(beds[0] / "a.edf", {name: [*row, *row[: 20 * 256]] for name, row in signals.items()})
    assert read_detection_counts(beds[0], study) == {"a.edf": 1}  # the file has grown


@pytest.mark.slow
def test_vendor_original_beside_its_edf_is_exported_as_unlabelled(study):
    study.add_recording("a.edf", [(20, 30, 0.9)])
    (study.directory / "a.eeg").write_bytes(
        np.column_stack([make_noise(200), make_noise(200, 1)]).astype("<f4").tobytes()
    )
    (study.directory / "a.vhdr").write_text(BRAINVISION_HEADER)
    study.run_session(("decideAll", "accepted"))
    assert study.read_seizures() == {"a.edf": [(20, 30)]}


def test_event_across_short_gap_is_joined_as_in_detect(study):
    study.add_recording("a.edf", [(180, 198, 0.9)])
    study.add_recording("b.edf", [(2, 20, 0.9)], seed=1, time="22.03.50")
    assert study.run_session(("decideAll", "accepted")) == [("detection", 180, 250, "accepted")]
    assert study.read_seizures() == {"a.edf": [(180, 198)], "b.edf": [(2, 20)]}


def test_detections_of_other_recordings_are_refused(study):
    study.add_recording("a.edf")
    study.add_recording("a.edf", None, duration_s=30)
    with pytest.raises(ictaflow.UserError, match=r"a_events\.tsv: does not fit"):
        study.build_page()
    shutil.move(study.detections_directory / "a_events.tsv", study.detections_directory / "b_events.tsv")
    with pytest.raises(ictaflow.UserError, match=r"a_events\.tsv: missing; run detect"):
        study.build_page()
