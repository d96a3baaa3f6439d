"""Which edits change the hash of the imported code, and so rerun jobs and invalidate `detect`'s cache."""

import importlib
import re
import site
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.workflows import ROOT

import ictaflow
from ictaflow.code_hash import hash_imported_code
from ictaflow.detectors.registry import BUILTIN_DETECTORS

SOURCES = {
    "lab/__init__.py": "from .scale import scale",
    "lab/scale.py": "def scale(value):\n    return 7 * value",
    "lab/steps.py": '''
"""Steps."""
import importlib
import numpy as np
from . import maths

if TYPE_CHECKING:
    from lab import report

def step():
    """Does the work."""
    import lab_helper
    return np.sum(maths.double(get_area())) + importlib.import_module("lab_plugin").GAIN  # twice

def get_area():
    from lab.shapes.square import SIDE
    return SIDE ** 2

def other_step():
    from lab import report
    return report.TITLE * 4
''',
    "lab/maths.py": "from lab import maths\n\ndef double(value):\n    return 2 * value",
    "lab/shapes/square.py": "SIDE = 3",  # in a namespace package
    "lab/report.py": "TITLE = 'Results'",
    "lab_helper.py": "import lab_library.core\nOFFSET = 0",
    "lab_plugin.py": "GAIN = 5",
    "lab_library/core.py": "VERSION = 1",
    "lab_library-1.dist-info/RECORD": "lab_library/core.py,,",
}


def write_sources(directory, sources):
    for name, text in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    importlib.invalidate_caches()


@pytest.fixture
def source_directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new", "expected_change"),
    [
        ("# twice", "# two times", False),
        ("Does the work.", "Works.", False),
        ('"""Steps."""', "", False),
        ("2 * value", "(2\n        * value)", False),
        ("TITLE * 4", "TITLE * 5", False),
        ("'Results'", "'Figures'", False),
        ("VERSION = 1", "VERSION = 2", False),
        ("2 * value", "3 * value", True),
        ("7 * value", "8 * value", True),
        ("** 2", "** 3", True),
        ("SIDE = 3", "SIDE = 4", True),
        ("OFFSET = 0", "OFFSET = 1", True),
        ("OFFSET = 0", "OFFSET = (", True),
        ("GAIN = 5", "GAIN = 6", True),
        ("import numpy as np", "import cupy as np", True),
    ],
)
def test_hash_changes_only_with_imported_code(source_directory, old, new, expected_change):
    assert sum(old in text for text in SOURCES.values()) == 1
    write_sources(source_directory, SOURCES)
    before = hash_imported_code(["lab.steps:step"]).digest
    write_sources(source_directory, {name: text.replace(old, new) for name, text in SOURCES.items()})
    assert (hash_imported_code(["lab.steps:step"]).digest != before) == expected_change


STAGES = """
class Staged:
    def __init__(self):
        self.gain = 1

    def train(self):
        return self.scale(2)

    def scale(self, value):
        return 3 * value

    def encode(self):
        return 4

class Inheriting(Staged):
    def other(self):
        return 5
"""


@pytest.mark.parametrize(
    ("root", "old", "expected_change"),
    [
        *(("Staged.train", old, old != "4") for old in "1234"),
        *(("Inheriting.train", old, True) for old in "45"),
        ("Staged", "4", True),
    ],
)
def test_method_root_leaves_out_only_unreferenced_sibling_methods(
    source_directory, root, old, expected_change
):
    write_sources(source_directory, {"lab_stages.py": STAGES})
    before = hash_imported_code([f"lab_stages:{root}"]).digest
    write_sources(source_directory, {"lab_stages.py": STAGES.replace(old, "9")})
    assert (hash_imported_code([f"lab_stages:{root}"]).digest != before) == expected_change


def test_pth_file_adds_user_code_and_no_library(source_directory):
    write_sources(
        source_directory,
        {
            "extra.pth": "modules/site-packages\ncheckout\n",
            "modules/site-packages/lab_library.py": "",
            "checkout/lab_helper.py": "import lab_library",
            "lab_detector.py": "import lab_helper",
        },
    )
    site.addsitedir(source_directory)
    assert {Path(file).stem for file in hash_imported_code(["lab_detector"]).files} == {
        "lab_detector",
        "lab_helper",
    }


def test_long_import_chain_and_deep_expression_are_hashed(source_directory):
    count = sys.getrecursionlimit() // 2
    sources = {f"lab_{index}.py": f"import lab_{index + 1}" for index in range(count)}
    write_sources(source_directory, sources | {f"lab_{count}.py": "SUM = " + "+".join("x" * 2000)})
    assert len(hash_imported_code(["lab_0"]).files) == count + 1


def test_module_without_file_never_has_the_same_hash():
    assert hash_imported_code(["notebook_cell"]).digest != hash_imported_code(["notebook_cell"]).digest


def test_steps_import_no_other_detector_and_no_report():
    def find_directories(root):
        return {Path(file).parent for file in hash_imported_code([root]).files}

    detectors = {
        root: Path(importlib.util.find_spec(root.split(":")[0]).origin).parent
        for root in BUILTIN_DETECTORS.values()
    }
    for root, directory in detectors.items():
        assert find_directories(root) & set(detectors.values()) == {directory}
    names = re.findall(
        r"^def ([a-z]\w+)", (ROOT / "src/ictaflow/workflow/steps.py").read_text(), re.MULTILINE
    )
    directories = {name: find_directories(f"ictaflow.workflow.steps:{name}") for name in names}
    report_steps = {name for name in names if ROOT / "src/ictaflow/report" in directories[name]}
    assert report_steps == {"write_report_parts", "write_report_page"}
    assert not any(directories[name] & set(detectors.values()) for name in names)


DETECTOR = """
import numpy as np
import lab_helper
from ictaflow.custom import Detector

class Constant(Detector):
    def prepare(self, signal, span):
        return {"zeros": np.zeros(span.windows)}

    def fit(self, training, folder):
        pass

    def load(self, fitted):
        return lambda piece: piece.prepared["zeros"] + lab_helper.SCORE
"""


def test_detect_rescores_after_a_helper_module_is_edited(source_directory, clinic):
    def detect_scores():
        ictaflow.detect(model, clinic / "ann.edf", out=output_directory, detector=name)
        return set(pd.read_parquet(output_directory / "ann_scores.parquet")["score"].round(3))

    def get_key():
        return ictaflow.load_model(model, detector=name).cache_key

    name, output_directory = "lab_detector:Constant", source_directory / "out"
    write_sources(source_directory, {"lab_detector.py": DETECTOR, "lab_helper.py": "SCORE = 0.25"})
    model = ictaflow.fit(clinic, out=source_directory / "model", detector=name)
    assert detect_scores() == {0.25}

    key = get_key()
    write_sources(source_directory, {"lab_helper.py": "SCORE = 0.25  # a comment"})
    importlib.reload(sys.modules["lab_helper"])
    assert get_key() == key

    write_sources(source_directory, {"lab_helper.py": "SCORE = 0.75"})
    assert detect_scores() == {0.25}  # the old code is still loaded, and must not be cached as the new
    importlib.reload(sys.modules["lab_helper"])
    assert detect_scores() == {0.75}
