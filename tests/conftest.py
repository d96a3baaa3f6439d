import shutil
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings
from support.workflows import QUICK_CONFIG, ROOT, Checkout, write_cohort

import ictaflow

SHARED = ROOT.parent / "shared"
COSTLY_FIXTURES = ("finished", "uninterrupted", "real_eeg")

# A suite that is started in the background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep in one process all tests that share a costly fixture, and the rest of each file.

    Those that need such a fixture are system tests.
    """
    for item in items:
        costly = [name for name in COSTLY_FIXTURES if name in item.fixturenames]
        item.add_marker(
            pytest.mark.xdist_group(costly[0] if costly else f"{item.path.parent.name}-{item.path.stem}")
        )
        if {"models", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if costly:
            item.add_marker(pytest.mark.system)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real EEG and metadata in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def real_eeg(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("real")
    for archive in sorted((shared / "eeg").glob("*.tar.xz")):
        subprocess.run(["tar", "-xf", archive, "-C", directory], check=True)
    return directory


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A copy of the checkout after a small run of three detectors. Tests must not change it."""
    checkout = Checkout.with_cohort(tmp_path_factory.mktemp("finished"))
    checkout.run_snakemake("all")
    return checkout


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """Four simulated persons as a user's own folder. Tests must not change it."""
    return write_cohort(tmp_path_factory.mktemp("data") / "clinic")


@pytest.fixture(scope="session")
def models(clinic, tmp_path_factory):
    """The directory of each detector's model, which is fitted on `clinic` when it is first asked for."""
    directory = tmp_path_factory.mktemp("models")

    class Models(dict):
        def __missing__(self, name):
            self[name] = ictaflow.fit(clinic, out=directory / name, detector=name, config=QUICK_CONFIG)
            return self[name]

    return Models()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright  # here, so that a GPU node needs no browser for its tests

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that fails its test if it logs an error, opens a dialog or asks the network for anything."""
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request.url),
    )
    yield page
    page.close()
    assert trouble == []
