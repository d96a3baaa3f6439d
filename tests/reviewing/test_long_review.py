"""A long review with interruptions."""

import random
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

pytest_plugins = ["support.review_fixtures"]
pytestmark = pytest.mark.system

# A stay of two files, with room for one event in each minute. The two models differ in events and in edges.
FILE_S = 360
MODELS = [
    {minute: (60 * minute + 20, 60 * minute + 35) for minute in (0, 1, 3, 6, 7, 10)},
    {minute: (60 * minute + 22, 60 * minute + 38) for minute in (0, 2, 3, 7, 8, 10)},
]
FREE_MINUTES = (4, 5, 9, 11)
STEP_WEIGHTS = {
    "a": 5,
    "r": 4,
    "[": 2,
    "}": 2,
    "Delete": 1,
    "n": 3,
    "u": 4,
    "y": 3,
    "reload": 1,
    "model": 0.6,
    "kill": 0.6,
}


class ReviewModel:
    """A reference model: the state after each action, as (verdict, onset, offset) by minute."""

    def __init__(self):
        self.states = [{}]
        self.undone = []
        self.model = 0

    def get_events(self):
        detected = {minute: ("undecided", *interval) for minute, interval in MODELS[self.model].items()}
        return dict(sorted((detected | self.states[-1]).items()))

    def decide(self, minute, decision):
        others = {other: value for other, value in self.states[-1].items() if other != minute}
        self.states.append(others | ({minute: decision} if decision else {}))
        self.undone.clear()

    def format_events(self):
        return [
            f"22:{onset_s // 60:02}:{onset_s % 60:02} {offset_s - onset_s} s {verdict}"
            for verdict, onset_s, offset_s in self.get_events().values()
        ]


def write_model_detections(study, names, model):
    for index, name in enumerate(names):
        intervals = [interval for interval in MODELS[model].values() if interval[0] // FILE_S == index]
        study.write_detections(
            name, [(onset_s % FILE_S, offset_s % FILE_S, 0.9) for onset_s, offset_s in intervals], FILE_S
        )


def edit(tab, expected, minute, key):
    verdict, onset, offset = expected.get_events()[minute]
    tab.page.locator("#events li").nth(list(expected.get_events()).index(minute)).click()
    tab.press(key)
    decisions = {
        "a": ("accepted", onset, offset),
        "r": ("rejected", onset, offset),
        "[": (verdict, onset - 1, offset),
        "}": (verdict, onset, offset + 1),
    }
    if key != "Delete" or minute in expected.states[-1]:
        expected.decide(minute, decisions.get(key))


def run_step(tab, expected, step, rng):
    if step == "u":
        tab.press("u")
        if len(expected.states) > 1:
            expected.undone.append(expected.states.pop())
    elif step == "y":
        tab.press("y")
        if expected.undone:
            expected.states.append(expected.undone.pop())
    elif step != "n":
        edit(tab, expected, rng.choice(list(expected.get_events())), step)
    elif free_minutes := [minute for minute in FREE_MINUTES if minute not in expected.get_events()]:
        minute = rng.choice(free_minutes)
        tab.fill_field("#time", f"22:{minute:02}:15")
        tab.press("n")
        expected.decide(minute, ("accepted", 60 * minute + 15, 60 * minute + 25))


def test_random_actions_with_reloads_new_models_and_kills_end_in_expected_export(study, tab):
    rng = random.Random(0)
    names = ["a.edf", "b.edf"]
    study.add_recording(names[0], None, FILE_S)
    study.add_recording(names[1], None, FILE_S, seed=1, time="22.06.00")
    write_model_detections(study, names, 0)
    expected = ReviewModel()
    steps = rng.choices(list(STEP_WEIGHTS), list(STEP_WEIGHTS.values()), k=150)
    assert set(steps) == set(STEP_WEIGHTS)
    with ExitStack() as servers:
        process, url = servers.enter_context(study.start_server_process())
        tab.open(url).press("o")
        for step in steps:
            if step in ("kill", "model"):
                run_step(tab, expected, "a", rng)
                process.kill()  # possibly during the save
                process.wait()
                run_step(tab, expected, "r", rng)  # which only the browser holds
                if step == "model":
                    expected.model = 1 - expected.model
                    names[0] = (study.directory / names[0]).rename(study.directory / f"x{names[0]}").name
                    write_model_detections(study, names, expected.model)
                process, url = servers.enter_context(study.start_server_process(urlsplit(url).port))
                tab.open(url)
            elif step == "reload":
                tab.open(url)
            else:
                run_step(tab, expected, step, rng)
            assert tab.list_events() == expected.format_events(), step
        for minute, (verdict, *_) in expected.get_events().items():
            if verdict == "undecided":
                edit(tab, expected, minute, "r")
        tab.wait_until_saved()
    tab.page.evaluate("localStorage.clear()")  # the export must follow from review.json alone
    with study.start_server() as server:
        tab.open(server.url).export_table(study.directory)
    accepted = [interval for verdict, *interval in expected.get_events().values() if verdict == "accepted"]
    assert accepted
    assert study.read_seizures() == {
        name: [
            (onset_s % FILE_S, offset_s % FILE_S)
            for onset_s, offset_s in accepted
            if onset_s // FILE_S == index
        ]
        for index, name in enumerate(names)
    }
