"""Files that appear whole or not at all."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ictaflow.errors import format_error
from ictaflow.files import write_atomically, write_text


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "write", [lambda path: path.write_text("new"), lambda path: pq.write_table(pa.table({"a": [1]}), path)]
)
def test_full_disk_names_the_file_and_keeps_its_earlier_content(tmp_path, write):
    path = tmp_path / "result"
    path.write_text("earlier")
    with pytest.raises(OSError) as caught, write_atomically(path) as temporary:
        temporary.symlink_to("/dev/full")
        write(temporary)
    assert format_error(caught.value) == f"{path}: No space left on device"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_error_about_another_file_keeps_that_files_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), write_atomically(tmp_path / "result"):
        (tmp_path / "absent").read_text()


def test_text_with_a_latin_1_file_name_in_it_is_written_as_utf_8(tmp_path):
    write_text(tmp_path / "page", os.fsdecode(b"M\xfcller.edf") + " µV")
    assert (tmp_path / "page").read_text(encoding="utf-8") == "M\\udcfcller.edf µV"
