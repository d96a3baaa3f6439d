"""A model in a notebook: Raw objects and arrays in; tables, annotations and figures out."""

import inspect
from datetime import UTC

import mne
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support.loudness import LOUDNESS, save_loudness
from support.other_formats import write_brainvision
from support.stays import LABELS, LATE_EVENING, make_burst_eeg, write_part

import ictaflow

EEG = {
    name: values * (np.arange(200 * 256) < 180 * 256)
    for name, values in make_burst_eeg(200, [(100, 130)]).items()
}
MICROVOLTS = np.array(list(EEG.values()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ictaflow.load_model(save_loudness(tmp_path_factory.mktemp("book") / "model"), detector=LOUDNESS)


@pytest.fixture
def raw():
    info = mne.create_info(LABELS, 256, "eeg")
    return mne.io.RawArray(MICROVOLTS * 1e-6, info, verbose=False).set_meas_date(
        LATE_EVENING.replace(tzinfo=UTC)
    )


def test_raw_and_an_array_give_the_files_result(model, raw, tmp_path):
    expected = model.detect(write_part(tmp_path / "a.edf", EEG))
    for found in (model.detect(raw), model.detect(MICROVOLTS, channels=LABELS, rate_hz=256)):
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
        assert (
            [event[:2] for event in found.events] == [event[:2] for event in expected.events] == [(101, 129)]
        )
    assert repr(expected) == "1 event in 3 min, 21 s unanalysed"


def test_table_has_the_same_columns_with_and_without_events_or_a_clock(model, raw):
    table = model.detect(raw).to_dataframe()
    assert table.loc[0, ["onset_s", "duration_s", "start"]].tolist() == [
        101,
        28,
        pd.Timestamp("2021-03-02 23:51:41"),
    ]
    assert model.detect(MICROVOLTS, channels=LABELS, rate_hz=256).to_dataframe()["start"].isna().all()
    empty = model.detect(raw, threshold=0.99).to_dataframe()
    assert (len(empty), list(empty)) == (0, list(table))
    assert model.point.threshold == 0.5


@pytest.mark.parametrize("is_dated", [True, False])
def test_annotations_mark_the_same_samples_of_a_cropped_raw(model, raw, is_dated):
    raw = (raw if is_dated else raw.set_meas_date(None)).crop(50)
    raw.set_annotations(model.detect(raw).to_annotations())
    assert list_annotations(raw) == [(51, 28, "seizure"), (129, 21, "BAD_unanalysed")]


def list_annotations(raw):
    return [
        (mark["onset"] - raw.first_time, mark["duration"], mark["description"]) for mark in raw.annotations
    ]


@pytest.mark.parametrize(("is_dated", "crop_s"), [(True, 0), (True, 50), (False, 0), (False, 50)])
def test_annotations_are_added_to_a_raws_own(model, raw, is_dated, crop_s):
    raw.set_annotations(mne.Annotations([60], [2], ["eyes closed"]))
    raw = (raw if is_dated else raw.set_meas_date(None)).crop(crop_s)
    found = model.detect(raw)
    marks = [(60, 2, "eyes closed"), (101, 28, "seizure"), (179, 21, "BAD_unanalysed")]
    expected = [(onset_s - crop_s, duration_s, text) for onset_s, duration_s, text in marks]
    summed = list_annotations(raw.copy().set_annotations(raw.annotations + found.to_annotations()))
    # MNE itself shifts the existing annotations when they are set again on a cropped Raw without a date.
    assert set(summed) >= set(expected if is_dated or not crop_s else expected[1:])
    found.add_annotations(raw)
    assert list_annotations(raw) == expected


def test_arrays_annotations_are_added_to_its_cropped_raw(model, raw):
    found = model.detect(raw.crop(50).get_data(units="uV"), channels=LABELS, rate_hz=256)
    found.add_annotations(raw)
    assert list_annotations(raw) == [(51, 28, "seizure"), (129, 21, "BAD_unanalysed")]


def test_files_annotations_leave_out_pauses_as_its_raw_does(model, tmp_path):
    path = write_brainvision(tmp_path, EEG, marks=[(10, 2, "eyes closed")])
    with path.with_suffix(".vmrk").open("a") as markers:
        markers.write(f"Mk3=New Segment,,{60 * 256 + 1},1,0,20210302220130000000\n")
    found = model.detect(path)
    assert found.events[0].onset_s == 131
    raw = mne.io.read_raw(path, verbose="error")
    raw.set_annotations(raw.annotations + found.to_annotations())
    marks = [mark for mark in list_annotations(raw) if "Segment" not in mark[2]]
    assert marks == [(10, 2, "Comment/eyes closed"), (101, 28, "seizure"), (179, 21, "BAD_unanalysed")]


def test_result_without_events_adds_no_annotations(model, raw):
    found = model.detect(raw.crop(0, 60, include_tmax=False))
    found.add_annotations(raw)
    assert len(found.to_annotations()) == len(raw.annotations) == 0


def test_events_figure_shows_its_eeg_and_its_score(model, raw):
    found = model.detect(raw)
    eeg, trend = found.plot(found.events[0]).axes
    assert eeg.get_xlim() == pytest.approx((91, 139), abs=0.01)
    swings = {
        label.get_text(): np.ptp(line.get_ydata())
        for label, line in zip(eeg.get_yticklabels(), eeg.lines, strict=True)
    }
    assert swings["F3-C3"] > 2 * swings["F4-C4"]
    assert np.nanmax(trend.lines[0].get_ydata()) == pytest.approx(found.events[0].confidence)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("invalid_call", "cause"),
    [
        (lambda model, raw: model.detect(MICROVOLTS), "needs its names and rate"),
        (lambda model, raw: model.detect(MICROVOLTS.T, channels=LABELS, rate_hz=256), "transpose it"),
        (lambda model, raw: model.detect(raw.get_data(), channels=LABELS, rate_hz=256), "volts taken for"),
        (lambda model, raw: model.detect(raw, rate_hz=256), "has its own"),
        (lambda model, raw: model.detect(None), "not NoneType"),
        (lambda model, raw: model.detect(["a.edf", "b.edf"]), "for several files"),
        (lambda model, raw: model.detect(model.folder), "a directory"),
        (lambda model, raw: model.detect(raw, threshold=50), "above 0, and at most 1"),
        (lambda model, raw: model.detect(raw, threshold=float("nan")), "above 0, and at most 1"),
        (lambda model, raw: model.detect(raw).plot(1), "a number from 0 to 0"),
        (lambda model, raw: ictaflow.detect(model, raw, out="out"), "goes to model.detect"),
        (lambda model, raw: ictaflow.detect(model, "a.edf", out="out", cores=0), "a whole number from 1"),
        (lambda model, raw: ictaflow.detect(model, [], out="out"), "paths is empty"),
        (lambda model, raw: ictaflow.check("data", config="nope.yaml"), "nope.yaml: no such config file"),
        (lambda model, raw: ictaflow.check("data", config=3), "a YAML file or a dict, not int"),
        (lambda model, raw: ictaflow.score(None, "found"), "reference must be a corpus"),
        (lambda model, raw: ictaflow.load_model("~/no-model"), "^/.*/no-model"),
        (lambda model, raw: ictaflow.load_model(None), "'builtin' or a saved model's directory"),
        (lambda model, raw: ictaflow.review(raw, "found", out="out"), "path must be .* not RawArray"),
        (
            lambda model, raw: ictaflow.review("a.edf", model.detect(raw), out="out"),
            "that ictaflow.detect wrote",
        ),
        (
            lambda model, raw: ictaflow.serve_review("a.edf", "found", out=__file__),
            "--out must be a directory",
        ),
        (lambda model, raw: ictaflow.evaluate(model, raw, out="out"), "labelled recordings, not RawArray"),
        (lambda model, raw: ictaflow.calibrate(model, None, out="out"), "labelled recordings, not NoneType"),
        (lambda model, raw: ictaflow.adapt(model, "data", out=None), "out must be a new directory"),
    ],
)
def test_wrong_argument_is_a_user_error(model, raw, invalid_call, cause):
    with pytest.raises(ictaflow.UserError, match=cause):
        invalid_call(model, raw)


def test_help_can_show_the_signature_of_everything_public(model):
    owners = [
        ictaflow,
        model,
        model.stream(LABELS, 256),
        model.detect(MICROVOLTS, channels=LABELS, rate_hz=256),
    ]
    members = [member for owner in owners for _, member in inspect.getmembers(owner, inspect.isroutine)]
    ours = [member for member in members if str(getattr(member, "__module__", "")).startswith("ictaflow")]
    assert all(inspect.signature(member).return_annotation is not inspect.Signature.empty for member in ours)
    assert len(ours) > 20
