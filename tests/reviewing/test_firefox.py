"""A basic review in Debian's Firefox, driven through Marionette."""

import os
import shutil
import socket

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

pytest_plugins = ["support.review_fixtures"]
pytestmark = pytest.mark.system

# Marionette's own profile turns off updates, telemetry and most other background requests.
OFFLINE_PREFERENCES = {
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "dom.push.connection.enabled": False,
}


class FirefoxTab:
    def __init__(self, driver):
        self.driver = driver

    def find_element(self, selector):
        """Wait for an element and return it."""
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def open(self, url):
        self.driver.navigate(url)
        self.find_element("#eeg[data-loaded=true]")

    def press(self, *keys):
        self.driver.actions.sequence("key", "keyboard").send_keys("".join(keys)).perform()

    def double_click(self, selector):
        mouse = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.click(self.find_element(selector)).click().perform()

    def read_verdicts(self):
        return [
            item.get_attribute("class") for item in self.driver.find_elements(By.CSS_SELECTOR, "#events li")
        ]


@pytest.fixture
def firefox_tab(tmp_path):
    """A tab whose downloads go to `tmp_path`."""
    if not shutil.which("firefox-esr"):
        pytest.skip("needs firefox-esr")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    driver = Marionette(
        bin=os.path.realpath(shutil.which("firefox-esr")),
        port=port,
        headless=True,
        prefs=OFFLINE_PREFERENCES | downloads,
        gecko_log=str(tmp_path / "firefox.log"),
    )
    profile = driver.instance.profile
    try:
        driver.start_session({"strictFileInteractability": False})
        driver.set_window_rect(width=1366, height=768)
        driver.timeout.implicit = 20
        yield FirefoxTab(driver)
    finally:
        driver.cleanup()
        profile.cleanup()


def test_portable_review_loads_on_served_page_in_firefox(study, firefox_tab, tmp_path):
    study.add_recording("a.edf", [(20, 30, 0.9), (70, 80, 0.8), (130, 150, 0.7)])
    url = study.build_page()
    firefox_tab.open(url)
    firefox_tab.press("[ru")
    firefox_tab.double_click("#accept")
    firefox_tab.open(url)
    assert firefox_tab.read_verdicts() == ["accepted", "undecided", "undecided"]
    firefox_tab.find_element("#save").click()
    review_path = tmp_path / "review.json"
    Wait(firefox_tab.driver, timeout=20).until(lambda _: review_path.exists() and review_path.stat().st_size)

    with study.start_server() as server:
        firefox_tab.open(server.url)
        firefox_tab.find_element("#review-file").send_keys(str(review_path))
        firefox_tab.find_element("#events .accepted")
        firefox_tab.press(Keys.DOWN, "ra")
        firefox_tab.find_element("#forward").click()
        firefox_tab.press("g22:03:00", Keys.ENTER, "n")
        firefox_tab.find_element("#saving.saved")
        firefox_tab.open(server.url)
        firefox_tab.press("x")
        firefox_tab.find_element("#save-table").click()
        assert "It passes ictaflow check" in firefox_tab.find_element("#export-result:not(:empty)").text
    assert study.read_seizures() == {"a.edf": [(19, 30), (130, 150), (180, 190)]}
