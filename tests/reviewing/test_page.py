"""Deciding events on the review page, by keyboard and by mouse."""

import pytest
from support.reviews import review_in_browser

pytest_plugins = ["support.review_fixtures"]

EVENTS = [(20, 30, 0.9), (130, 150, 0.8), (70, 80, 0.7)]
MARKUP = "=<img src=x onerror=alert(1)><!--<script>\"'&"


@pytest.fixture
def opened_tab(study, tab):
    study.add_recording("a.edf", EVENTS)
    return tab.open(study.build_page())


def test_keyboard_review_exports_valid_table_and_escapes_text(study, tab):
    study.add_recording(f"{MARKUP}.edf", [(20, 30, 0.6), (130, 150, 0.9)])
    study.add_recording("p2/quiet.edf", duration_s=20, seed=1, patient="X X X X")
    tab.open(study.build_page())
    assert tab.list_events() == ["22:02:10 20 s undecided", "22:00:20 10 s undecided"]
    tab.press("[ [ End . . e t c")
    tab.page.keyboard.type(f"{MARKUP}, a rare one\n")
    tab.press("a r")
    tab.fill_field("#person", "=Ann")
    tab.page.reload()
    assert tab.get_text("#progress") == "2 of 2 decided"
    assert MARKUP in tab.export_table(study.directory)
    assert tab.page.locator("img").count() == 0
    text = (study.directory / "seizures.csv").read_text()
    assert "a rare one" in text and ',"=' not in text and '\n"=' not in text
    assert [(recording.case, recording.seizures) for recording in study.read_corpus().recordings] == [
        ("=Ann", ((128, 150.5, "sz_foc"),)),
        ("p2", ()),
    ]


def test_undo_and_redo_follow_action_order(opened_tab):
    states = [opened_tab.list_events()]
    for keys in ("ArrowDown [", "a", "ArrowUp ArrowUp r", "n", "Delete"):
        opened_tab.press(keys)
        states.append(opened_tab.list_events())
    assert states[3] == ["22:00:20 10 s rejected", "22:02:09 21 s accepted", "22:01:10 10 s undecided"]
    opened_tab.page.reload()
    for state in reversed(states[:-1]):
        opened_tab.press("u")
        assert opened_tab.list_events() == state
    assert opened_tab.page.is_disabled("#undo")
    for state in states[1:4]:
        opened_tab.press("y")
        assert opened_tab.list_events() == state
    opened_tab.press("a")
    assert opened_tab.page.is_disabled("#redo")


def test_double_click_or_held_key_decides_one_event(opened_tab):
    opened_tab.page.dblclick("#accept")
    for _ in range(3):
        opened_tab.page.keyboard.down("r")
    assert [event.split()[-1] for event in opened_tab.list_events()] == ["accepted", "rejected", "undecided"]


def test_overview_click_does_not_change_selection(opened_tab):
    opened_tab.page.mouse.click(*opened_tab.get_point("#overview", 66 / 200))
    opened_tab.press("e")
    assert opened_tab.list_events() == [
        "22:00:20 46 s undecided",
        "22:02:10 20 s undecided",
        "22:01:10 10 s undecided",
    ]
    opened_tab.page.mouse.dblclick(*opened_tab.get_point("#overview", 140 / 200))
    assert opened_tab.get_text("#title").startswith("22:02:10")


def test_mouse_pages_moves_edge_and_adds_seizure(opened_tab):
    def drag(start_fraction, end_fraction):
        opened_tab.page.mouse.move(*opened_tab.get_point("#eeg", start_fraction))
        opened_tab.page.mouse.down()
        opened_tab.page.mouse.move(*opened_tab.get_point("#eeg", end_fraction))
        opened_tab.page.mouse.up()

    opened_tab.wait_for_eeg(17)
    drag(0.3, 0.1)
    opened_tab.page.dblclick("#forward")
    opened_tab.wait_for_eeg(37)
    opened_tab.page.mouse.move(*opened_tab.get_point("#eeg", 0.5))
    opened_tab.page.mouse.wheel(0, 200)
    opened_tab.wait_for_eeg(41)
    drag(0.2, 0.8)
    opened_tab.page.click("#add")
    assert opened_tab.list_events()[0].endswith(" 12 s undecided")
    assert opened_tab.list_events()[-1] in ("22:00:42 6 s accepted", "22:00:43 6 s accepted")


def test_focused_menu_does_not_consume_shortcuts(opened_tab):
    opened_tab.page.focus("#gain")
    opened_tab.press("ArrowDown a")
    assert opened_tab.list_events()[1].endswith("accepted")
    assert opened_tab.page.input_value("#gain") == "150"


def test_comment_is_saved_before_selection_changes(opened_tab):
    opened_tab.page.fill("#comment", "chewing")
    opened_tab.page.click("#events li:nth-child(2)")
    assert opened_tab.get_text("#title").startswith("22:02:10")
    assert opened_tab.page.input_value("#comment") == ""
    assert "chewing" in opened_tab.get_text("#events li:nth-child(1)")


def test_event_cannot_end_before_it_starts(opened_tab):
    opened_tab.press("ArrowLeft e")
    assert opened_tab.get_text("#message") == "An event must end after it starts."
    assert opened_tab.list_events()[0] == "22:00:20 10 s undecided"


def test_settings_and_order_persist(opened_tab):
    opened_tab.press("o p - f")
    opened_tab.fill_field("#reviewer", "AB")
    opened_tab.page.reload()
    assert [event[:8] for event in opened_tab.list_events()] == ["22:00:20", "22:01:10", "22:02:10"]
    values = [opened_tab.page.input_value(f"#{name}") for name in ("page", "gain", "notch", "reviewer")]
    assert values == ["15", "250", "50", "AB"]


def test_seizure_across_two_files_and_midnight_is_one_event(study, tab):
    study.add_recording("b.edf", [(100, 120, 0.7)], 120, time="23.58.00")
    study.add_recording("a.edf", [(0, 15, 0.9)], 120, seed=1, date="03.03.21", time="00.00.00")
    tab.open(study.build_page())
    assert tab.list_events() == ["23:59:40 35 s undecided"]
    assert tab.get_text("#date") == "2 Mar 2021"
    tab.fill_field("#time", "0:00:30")
    assert tab.get_text("#date") == "3 Mar 2021"
    tab.press("e a")
    tab.export_table(study.directory)
    assert study.read_seizures() == {"a.edf": [(0, 30)], "b.edf": [(100, 120)]}


def test_review_in_browser_applies_predicate(study, browser):
    study.add_recording("a.edf", EVENTS)
    review_in_browser(
        browser,
        study.directory,
        study.detections_directory,
        study.output_directory,
        lambda file, onset_s, _: onset_s > 50,
    )
    assert study.read_seizures() == {"a.edf": [(70, 80), (130, 150)]}
