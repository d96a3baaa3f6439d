"""The commands of docs/stay.md, run verbatim on a simulated stay."""

import re
import shlex
from pathlib import Path

import pytest
from support.recordings import simulate_scalp_eeg, write_edf
from support.reviews import review_in_browser
from support.stays import read_event_rows
from support.workflows import ROOT
from support.workflows import run_cli as run_cli

import ictaflow


def read_manual_commands():
    """Return the arguments of each command on the page."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/stay.md").read_text(), re.DOTALL)
    lines = [shlex.split(line) for block in blocks for line in block.strip().splitlines()]
    assert {line[0] for line in lines} == {"ictaflow"}
    return [line[1:] for line in lines]


@pytest.mark.system
def test_manual_commands_produce_adapted_and_calibrated_model(browser, tmp_path, monkeypatch):
    write_edf(tmp_path / "first/a.edf", simulate_scalp_eeg(180, [(100, 140)], "ida", 0), time="22.00.00")
    write_edf(tmp_path / "first/b.edf", simulate_scalp_eeg(180, [], "ida", 1), time="22.03.00")
    write_edf(tmp_path / "later/c.edf", simulate_scalp_eeg(240, [(150, 190)], "ida", 2), time="22.06.00")
    monkeypatch.chdir(tmp_path)

    for arguments in read_manual_commands():
        if arguments[0] == "review":  # the test serves the page and makes the decisions
            _, path, detections, *options, out = [argument for argument in arguments if argument != "--serve"]
            assert options == ["--out"]
            review_in_browser(browser, Path(path), detections, out)
        else:
            run_cli(*arguments, cwd=tmp_path)
    description = str(ictaflow.load_model("calibrated-model"))
    assert re.search(r"(?s)Adapted to one patient .* with 1 seizure\..*Calibrated on 1 person", description)
    (event,) = read_event_rows("found-later")
    assert float(event["onset_s"]) < 170 < float(event["onset_s"]) + float(event["duration_s"])
