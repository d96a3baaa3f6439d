import hashlib

import pytest

from ictaflow import UserError, output_ledger
from ictaflow.output_ledger import LEDGER_NAME, OutputLedger


def test_output_is_replaced_until_the_user_edits_it(tmp_path):
    path = tmp_path / "sub/table.csv"
    for content in (b"first", b"second"):
        OutputLedger(tmp_path).write_file(path, content)
    path.write_bytes(b"edited")
    ledger = OutputLedger(tmp_path)
    with pytest.raises(UserError, match=r"table\.csv: not written by ictaflow, or edited since"):
        ledger.write_file(path, b"third")
    ledger.remove_file(path)
    assert path.read_bytes() == b"edited"


def test_known_hash_makes_a_file_replaceable(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    OutputLedger(tmp_path).write_file(tmp_path / "old", b"new", [hashlib.sha256(b"old").hexdigest()])
    assert (tmp_path / "old").read_bytes() == b"new"


def test_interrupted_write_leaves_the_output_replaceable(tmp_path):
    path = tmp_path / "table.csv"
    OutputLedger(tmp_path).write_file(path, b"first")
    OutputLedger(tmp_path).register_content(path, "never written")
    with (tmp_path / LEDGER_NAME).open("a") as file:
        file.write('\n["table.csv", {"sha')
    OutputLedger(tmp_path).write_file(path, b"second")
    assert OutputLedger(tmp_path).is_owned(path)


def test_compaction_keeps_the_entries_of_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(output_ledger, "_MIN_COMPACTED_LINE_COUNT", 5)
    ledger = OutputLedger(tmp_path)
    OutputLedger(tmp_path).write_file(tmp_path / "other", b"other")
    for index in range(50):
        ledger.set_attributes(tmp_path / "own", index=index)
    assert len((tmp_path / LEDGER_NAME).read_text().splitlines()) < 12
    assert OutputLedger(tmp_path).get_attributes(tmp_path / "own") == {"index": 49}
    assert OutputLedger(tmp_path).is_owned(tmp_path / "other")
