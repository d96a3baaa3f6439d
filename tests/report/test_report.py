"""The report: its text, and its layout in headless Chromium."""

import base64
import json
import shutil
from itertools import combinations

import pandas as pd
import pytest
from support.experiments import (
    make_experiment,
    make_file_with_events,
    make_manifest,
    make_scored_file,
    write_report,
)

from ictaflow.metrics.summary import ExperimentResults
from ictaflow.report.experiment import ExperimentReport

MARKUP = "=<img src=x onerror=alert(1)><!--<script>\"'&"
PERSONS = [f"patient-{index:02}" for index in range(7)]
A4_WIDTH_PX = 703  # between the margins


def read_section_items(page_path, section_index=0):
    contents = json.loads((page_path.parent / "report/contents.json").read_text())
    return contents["sections"][section_index]["items"]


def read_summary_text(page_path):
    """Return the first section's text."""
    return " ".join(
        item.get("text") or " ".join(item.get("entries", [])) for item in read_section_items(page_path)
    )


@pytest.fixture
def skip_figures(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr("ictaflow.report.builder.save_figure", lambda *_: False)


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    """A report of two detectors on two corpora with long names. One detector cannot read one person."""
    options = {"corpus": "a-ward-with-a-rather-long-name"}
    seizure_free = make_file_with_events(
        "healthy", 0, false=1, name=f"{'deep/' * 12}recording-{'x' * 60}.edf"
    )
    good = [make_file_with_events(name, 3, 0, index % 2, **options) for index, name in enumerate(PERSONS)]
    poor = [
        make_file_with_events(name, index % 2, 3 - index % 2, 2, **options)
        for index, name in enumerate(PERSONS)
    ]
    poor[-1] = make_scored_file(PERSONS[-1], 3600, good[-1].recording.seizures, readable=False, **options)
    experiments = [
        make_experiment("poor", [*poor, seizure_free], "cnn-merged"),
        make_experiment("good", [*good, seizure_free]),
    ]
    experiments[1].feature_importances.append({"vae:error": 0.6, "line length of the loudest channel": 0.4})
    root = tmp_path_factory.mktemp("private") / "ward"
    notes = [f"{root}/healthy/day.edf: a note"]
    return write_report(
        tmp_path_factory.mktemp("run"), experiments, [*good, seizure_free], notes, {"ward": root}
    )


def test_first_viewport_shows_best_detector_uncertainty_and_data(page, report_path):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(report_path.as_uri())
    visible_text = page.evaluate(
        """[...document.querySelectorAll("section p, li, img")]
            .filter((element) => element.getBoundingClientRect().bottom < innerHeight)
            .map((element) => element.innerText || element.tagName).join(" ")"""
    )
    for expected_text in (
        "good found 18 of 18 seizures (100%), with 4 false events in 7.0 h (13.7 a day, but perhaps up to 35.1).",
        "the same 7 persons unseen in training, 6 with seizures",
        "ward (simulated EEG)",
        "IMG",
        "Clearly ahead of poor: 15 more seizures found (95% interval 13 to 17; unlikely to be chance)",
        "too little to estimate false events a day",
        "poor could not read 1 person in a-ward-with-a-rather-long-name, with 3 seizures",
    ):
        assert expected_text in visible_text


def test_difference_is_not_significant_with_three_persons(skip_figures, tmp_path):
    good = [make_file_with_events(name, 5) for name in "abc"]
    poor = [
        make_file_with_events(name, found_count, 5 - found_count) for found_count, name in enumerate("abc")
    ]
    text = read_summary_text(
        write_report(tmp_path, [make_experiment("poor", poor), make_experiment("good", good)], good)
    )
    assert "Not clearly different from poor: 12 more seizures found" in text


def test_ranking_uses_only_common_persons(skip_figures, tmp_path):
    shared = [make_file_with_events("a", 1, 1)]
    more = [make_file_with_events("a", 0, 2), make_file_with_events("b", 9)]
    text = read_summary_text(
        write_report(tmp_path, [make_experiment("more", more), make_experiment("fewer", shared)], more)
    )
    assert text.startswith("fewer found 1 of 2 seizures")
    assert "Left out here: 1 other person" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "expected_text"),
    [
        (
            make_file_with_events("a", 0, false=2),
            "x raised 2 false events in 1.0 h (48.0 a day, but perhaps up to 173). These hours hold no",
        ),
        (
            make_scored_file("a", 100, [(10, 20)], readable=False),
            "no ranking. x could not read 1 person in ward",
        ),
    ],
)
def test_summary_reports_absent_seizures_or_scores(tmp_path, file, expected_text):
    assert expected_text in read_summary_text(write_report(tmp_path, [make_experiment("x", [file])], [file]))


def test_external_corpus_is_ranked_separately(skip_figures, tmp_path):
    files = [make_file_with_events("a", 1, 1), make_file_with_events("b", 3, corpus="away")]
    experiment = make_experiment("x", files[:1])
    (test_fold,) = make_experiment("x", files[1:]).results.folds
    experiment = experiment._replace(
        results=ExperimentResults(
            "x", [test_fold | {"fold": "away", "test_corpus": True}, *experiment.results.folds]
        )
    )
    text = read_summary_text(write_report(tmp_path, [experiment], files))
    assert text.startswith("x found 1 of 2 seizures")
    assert "On the test corpus away x found 3 of 3 seizures" in text


def test_final_only_run_shows_calibration_metrics(tmp_path):
    manifest_without_history = make_manifest(training={"best_epoch": None, "history": []})
    experiments = [
        ExperimentReport(ExperimentResults(name, []), name, {"final": manifest_without_history}, [])
        for name in "xy"
    ]
    text = read_summary_text(write_report(tmp_path, experiments, [make_file_with_events("a", 1)]))
    assert "measures no accuracy" in text
    assert "threshold of 0.5, found 7 of 9 seizures, with 2 false events in 36.0 min (80.0 a day)" in text
    assert "in alarm for 0.6% of the background" in text
    row = pd.read_csv(tmp_path / "report/validation.tsv", sep="\t").iloc[0]
    assert (row["sensitivity"], row["specificity"], row["balanced_accuracy"]) == (0.62, 0.96, 0.79)


def test_summary_warns_about_zero_sensitivity_threshold(skip_figures, tmp_path):
    files = [make_file_with_events("a", 0, 1)]
    experiment = make_experiment("x", files)
    experiment.manifests["1"]["operating_point"]["measures"]["sensitivity"] = 0
    assert "x, 1 fold. WARNING: it found no seizure" in read_summary_text(
        write_report(tmp_path, [experiment], files)
    )


def test_single_detector_headline_counts_unreadable_seizures_as_missed(skip_figures, tmp_path):
    files = [make_file_with_events("a", 1), make_scored_file("b", 3600, [(10, 20)], readable=False)]
    text = read_summary_text(write_report(tmp_path, [make_experiment("x", files)], files))
    assert text.startswith("x found 1 of 2 seizures (50%), with 0 false events in 1.0 h")
    assert "59.7 min of background is too little" in text
    assert "Those seizures count as missed" in text


@pytest.mark.slow
def test_false_window_heading_differs_from_tsv_key(report_path):
    assert "False windows an hour" in report_path.read_text()
    assert "false alarms per h<" not in report_path.read_text().lower()
    assert "false_alarms_per_h" in pd.read_csv(report_path.parent / "report/windows.tsv", sep="\t")


@pytest.mark.slow
def test_page_contains_no_absolute_path(report_path):
    text = report_path.read_text()
    assert "ward/healthy/day.edf: a note" in text
    assert "ictaflow review PATH/TO/ward good/tables/review/ward --out review/good/ward" in text
    assert str(report_path.parents[1]) not in text


@pytest.mark.slow
def test_every_person_has_a_timeline(tmp_path, monkeypatch):
    monkeypatch.setattr("ictaflow.report.sections.held_out.add_vae_paper_results", lambda *_: None)
    files = [make_scored_file(f"p{index:02}", 30) for index in range(41)]
    write_report(tmp_path, [make_experiment("x", files)], files)
    svg_text = "".join(path.read_text() for path in tmp_path.glob("report/x/timelines*.svg"))
    assert [file.recording.person for file in files if f">{file.recording.person}<" not in svg_text] == []
    assert all(
        f">{label}<" in svg_text for label in ("alarm", "start of a file", "missed seizure", "false event")
    )


def test_figures_are_downloadable_from_standalone_page(page, report_path, tmp_path):
    page.goto(shutil.copy(report_path, tmp_path / "alone.html").as_uri())
    links = page.evaluate("[...document.querySelectorAll('figure a')].map((a) => [a.download, a.href])")
    assert len(links) == len(list(report_path.parent.glob("report/**/*.svg"))) > 15
    for name, url in links:
        assert base64.b64decode(url.split(",")[1]) == (report_path.parent / "report" / name).read_bytes()
    assert ">operating point<" in (report_path.parent / "report/good/curves.svg").read_text()


def test_figure_labels_are_not_clipped_or_overlapping(page, report_path):
    def boxes_overlap(first, second):
        overlap_x = min(first["right"], second["right"]) - max(first["left"], second["left"])
        overlap_y = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
        return overlap_x > 0 and overlap_y > 3  # a text's box is a little higher than its letters

    for path in sorted(report_path.parent.glob("report/**/*.svg")):
        page.goto(path.as_uri())
        svg_box, *labels = page.evaluate(
            """[...document.querySelectorAll("svg, text")]
                .map((element) => ({text: element.textContent, ...element.getBoundingClientRect().toJSON()}))"""
        )
        clipped_texts = [
            label["text"]
            for label in labels
            if min(
                label["left"],
                label["top"],
                svg_box["right"] - label["right"],
                svg_box["bottom"] - label["bottom"],
            )
            < 0
        ]
        overlapping_pairs = [
            (a["text"], b["text"]) for a, b in combinations(labels, 2) if boxes_overlap(a, b)
        ]
        assert (path.name, clipped_texts, overlapping_pairs) == (path.name, [], [])


def test_print_layout_fits_a4(page, report_path):
    page.set_viewport_size({"width": A4_WIDTH_PX, "height": 1000})
    page.emulate_media(media="print")
    page.goto(report_path.as_uri())
    overflowing_texts = page.evaluate(
        """[...document.querySelectorAll("table, img, pre, p")]
            .filter((element) => element.getBoundingClientRect().right > innerWidth + 0.5)
            .map((element) => element.innerText.slice(0, 80))"""
    )
    assert overflowing_texts == []
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every((element) => element.scrollHeight <= element.clientHeight)"
    )
    assert page.locator("table").count() > 20


def test_markup_in_names_is_escaped(page, skip_figures, tmp_path):
    files = [make_file_with_events(MARKUP, 1, 1, 1, corpus=MARKUP, name=MARKUP)]
    page.goto(write_report(tmp_path, [make_experiment(MARKUP, files)], files, [MARKUP]).as_uri())
    assert page.inner_text("td") == MARKUP
    assert page.locator("img").count() == 0


def test_workflow_report_contains_every_section(page, finished):
    page.goto((finished.results / "report.html").as_uri())
    text = page.inner_text("body")
    expected_texts = [
        *(
            "clinic (excerpt)",
            "always-on",
            "too little to estimate",
            "Paired differences",
            "Table 3",
            "Figure 4",
        ),
        *(
            "Table IV",
            "Feature importance",
            "Reconstruction error",
            "Scores over time",
            "Settings and versions",
        ),
        *("Every seizure", "ictaflow review"),
    ]
    assert [expected for expected in expected_texts if expected not in text] == []
    assert all(page.evaluate("[...document.images].map((image) => image.naturalWidth)"))
    assert str(finished.directory) not in page.content()
    assert list(finished.results.glob("channelwise/tables/review/clinic/**/*_events.tsv"))
