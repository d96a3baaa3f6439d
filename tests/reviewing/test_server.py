"""The review's server: access control and saving."""

import errno
import http.client
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from support.reviews import extract_study_json

import ictaflow
from ictaflow.reviewing import review_file

pytest_plugins = ["support.review_fixtures"]

EVENTS = [(20, 30, 0.9), (70, 80, 0.8), (130, 150, 0.7)]


@pytest.fixture
def server(study):
    study.add_recording("a.edf", EVENTS)
    with study.start_server() as server:
        yield server


def send_request(server, path, query=None, content=None, **headers):
    """Return the status and the body of the response."""
    url = urlsplit(server.url)
    connection = http.client.HTTPConnection(url.netloc)
    target = f"{path}?{url.query if query is None else query}"
    body = None if content is None else json.dumps(content)
    connection.request(
        "POST" if body else "GET", target, body, {"Content-Type": "application/json", **headers}
    )
    response = connection.getresponse()
    response = response.status, response.read().decode()
    connection.close()
    return response


def read_verdicts(study):
    return [decision["verdict"] for decision in study.read_review()["decisions"].values()]


def test_requests_need_token_loopback_host_and_same_origin(server, study):
    assert server.url.startswith("http://127.0.0.1:")
    table = {"table": "file,person,onset_s,offset_s\n"}
    for path, content in (("/", None), ("/chunks/eeg-0-0-0-0", None), ("/review", {}), ("/export", table)):
        for query in ("", "token=", "token=wrong", "token=%C3%A9"):
            assert send_request(server, path, query, content)[0] == 403
        for headers in ({"Origin": "http://other.invalid"}, {"Origin": "null"}, {"Host": "other.invalid"}):
            assert send_request(server, path, None, content, **headers)[0] == 403
    assert not (study.directory / "seizures.csv").exists()
    assert (
        send_request(server, "/", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    )  # through a tunnel


def test_only_chunks_of_study_are_served(server):
    page_data = json.loads(extract_study_json(send_request(server, "/")[1]))
    identity = page_data["stays"][0]["recordings"][0]["identity"]
    assert send_request(server, f"/chunks/eeg-{identity}-0-3")[0] == 200
    names = [f"eeg-{identity}-0-4", f"eeg-{identity}-1-0", f"spectrum-{identity}-1", "eeg-0-0-0-0", "a.edf"]
    names += ["../review.json", "..%2Frecordings%2Fa.edf"]
    for path in ["/review.json", "/a.edf", "/static/a.edf", *(f"/chunks/{name}" for name in names)]:
        assert send_request(server, path)[0] == 404


def test_actions_are_saved_with_reviewer_and_time_and_cannot_be_removed(server, study, tab):
    tab.open(server.url).fill_field("#reviewer", "AB")
    tab.press("a")
    tab.wait_until_saved()
    tab.page.close()
    (action,) = study.read_review()["actions"]
    assert (action["action"], action["by"], action["at"][-1]) == ("accept", "AB", "Z")
    revision = json.loads(send_request(server, "/review", content={})[1])["revision"]
    for review in (study.read_review() | {"actions": []}, {"format": 2}):
        assert send_request(server, "/review", content={"revision": revision, "review": review})[0] == 400
    assert read_verdicts(study) == ["accepted"]


def test_two_tabs_do_not_overwrite_each_other(server, study, create_tab):
    current_tab = create_tab().open(server.url)
    stale_tab = create_tab().open_without_polling(server.url)
    current_tab.press("a")
    current_tab.wait_until_saved()
    stale_tab.press("r")
    stale_tab.page.wait_for_selector("#message:has-text('Another tab changed the same event first')")
    current_tab.press("ArrowDown a")
    current_tab.wait_until_saved()
    stale_tab.press("r")
    stale_tab.wait_until_saved()
    assert read_verdicts(study) == ["accepted", "accepted", "rejected"]
    current_tab.page.wait_for_selector("#progress:has-text('3 of 3')")
    assert current_tab.list_events() == stale_tab.list_events()


def test_decision_made_during_poll_is_shown_as_saved(server, study, tab):
    with tab.open_without_polling(server.url).delay_poll():
        tab.press("a")
        assert tab.get_text("#saving") == "Saving…"
    tab.wait_until_saved()
    assert read_verdicts(study) == ["accepted"]


def test_two_servers_on_one_output_directory_keep_every_acknowledged_save(server, study):
    def save_actions(target_server, name):
        action_ids = [f"{index:014}-{name}" for index in range(15)]
        for action_id in action_ids:
            response = json.loads(send_request(target_server, "/review", content={})[1])
            while "review" in response:
                response["review"]["actions"].append({"id": action_id, "by": name, "action": "accept"})
                response = json.loads(send_request(target_server, "/review", content=response)[1])
        return action_ids

    with study.start_server() as second_server, ThreadPoolExecutor() as pool:
        first_ids, second_ids = pool.map(save_actions, [server, second_server], "ab")
    assert {action["id"] for action in study.read_review()["actions"]} == {*first_ids, *second_ids}


def test_save_made_while_another_page_is_built_is_kept(study, monkeypatch):
    study.add_recording("a.edf", EVENTS)
    saved = {"format": 2, "recordings": {}, "actions": [{"id": "00000000000001-a"}]}

    def save_then_render(*arguments):
        review_file.write_review(study.output_directory / "review.json", saved)
        return b""

    monkeypatch.setattr("ictaflow.reviewing.portable.render_page", save_then_render)
    study.build_page()
    assert study.read_review() == saved


def test_failed_save_is_reported_and_retried_after_reload(server, study, tab, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    tab.open(server.url).press("a")
    tab.wait_until_saved()
    with monkeypatch.context() as patch:
        patch.setattr(review_file.os, "fsync", raise_disk_full)
        tab.press("r")
        tab.open(server.url)
        assert "review.json: No space left on device" in tab.get_text("#saving.failed")
        assert read_verdicts(study) == ["accepted"]
    tab.wait_until_saved()
    assert read_verdicts(study) == ["accepted", "rejected"]


def test_eeg_that_failed_to_load_is_drawn_once_server_answers_again(server, tab):
    page = tab.open(server.url).page
    tab.wait_for_eeg(17)
    page.context.set_offline(True)
    with page.expect_event("requestfailed", lambda request: "/chunks/eeg" in request.url):
        tab.fill_field("#time", "22:03:10")
    page.wait_for_selector("#saving.failed")
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    page.evaluate("{ const now = Date.now; Date.now = () => now() + 5000; }")  # past the retry delay
    with page.expect_response(lambda response: "/chunks/eeg" in response.url and response.ok):
        page.context.set_offline(False)
    tab.wait_until_saved()


def test_port_in_use_is_reported(server, study):
    port = urlsplit(server.url).port
    with pytest.raises(ictaflow.UserError, match=f"port {port} is in use"):
        ictaflow.serve_review(
            study.directory, study.detections_directory, out=study.output_directory, port=port
        )


def test_command_serves_until_it_is_interrupted(study, tab):
    study.add_recording("a.edf", EVENTS)
    with study.start_server_process() as (process, url):
        tab.open(url).wait_for_eeg(17)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    tab.press("a")
    assert "the server does not answer" in tab.get_text("#saving.failed")


@pytest.mark.slow
def test_review_imports_no_learning_library():
    code = "import sys, ictaflow.reviewing.server, ictaflow.reviewing.portable; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "snakemake", "lightgbm", "xgboost", "catboost", "pandas"} & set(modules.split())
