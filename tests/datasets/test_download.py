import hashlib
import resource
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.workflows import read_directory_files

import ictaflow

FILES = {"RECORDS": b"list", "chb01/a.edf": bytes(range(256)) * 2000, "chb02/b+.edf": b"second"}


class CorpusHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        name = self.path.lstrip("/").replace("%2B", "+")
        if server.error_responses:
            status, retry_after = server.error_responses.pop(0)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.end_headers()
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * server.supports_ranges
        server.requests.append((name, start))
        body = server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: max(0, server.last_byte - start)][: server.bytes_per_connection])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), CorpusHandler) as server:
        sums = "".join(f"{hashlib.sha256(content).hexdigest()} {name}\n" for name, content in FILES.items())
        server.files = {**FILES, "SHA256SUMS.txt": sums.encode()}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.supports_ranges = True
        server.bytes_per_connection = None  # each connection drops after this many bytes
        server.last_byte = 10**9  # no file gets past this byte
        server.error_responses = []
        server.requests = []
        server.waits_s = []
        monkeypatch.setattr(time, "sleep", server.waits_s.append)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_some_cases_are_fetched_and_not_fetched_again(server, tmp_path):
    ictaflow.download("chbmit", tmp_path, cases="chb02", mirror=server.url)
    assert set(read_directory_files(tmp_path)) == {"SHA256SUMS.txt", "RECORDS", "chb02/b+.edf"}
    server.requests.clear()
    ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert read_directory_files(tmp_path) == server.files
    assert [name for name, _ in server.requests] == ["SHA256SUMS.txt", "chb01/a.edf"]


@pytest.mark.parametrize("ranges", [True, False])
def test_broken_download_resumes(server, tmp_path, ranges):
    server.last_byte = 400_000
    with pytest.raises(ictaflow.UserError, match="same command resumes"):
        ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert not (tmp_path / "chb01/a.edf").exists()
    server.last_byte = 10**9
    server.supports_ranges = ranges
    server.requests.clear()
    ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert read_directory_files(tmp_path) == server.files
    assert (dict(server.requests)["chb01/a.edf"] > 300_000) == ranges


def test_dropped_connections_that_make_progress_do_not_end_download(server, tmp_path):
    server.bytes_per_connection = 30_000
    ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert read_directory_files(tmp_path) == server.files


def test_drops_without_ranges_end_download_instead_of_looping(server, tmp_path):
    server.bytes_per_connection = 30_000
    server.supports_ranges = False
    with pytest.raises(ictaflow.UserError, match="same command resumes"):
        ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert server.waits_s == [1, 2, 4, 8, 16]


def test_retry_after_header_sets_wait(server, tmp_path, capsys):
    server.error_responses = [(429, "45"), (503, None), (503, None), (503, "7"), (502, None)]
    ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert read_directory_files(tmp_path) == server.files
    assert server.waits_s == [45, 2, 4, 7, 16]
    assert "busy (429); trying again in 45 s" in capsys.readouterr().out


@pytest.mark.parametrize("error_responses", [[(503, None)] * 50, [(429, "20000")], [(404, None)]])
def test_persistent_server_error_ends_download(server, tmp_path, error_responses):
    server.error_responses = list(error_responses)
    with pytest.raises(ictaflow.UserError, match="same command resumes"):
        ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert sum(server.waits_s) < 1000


def test_wrong_checksum_leaves_no_file(server, tmp_path):
    server.files["RECORDS"] = b"other"
    with pytest.raises(ictaflow.UserError, match="checksum"):
        ictaflow.download("siena", tmp_path, mirror=server.url)
    assert not (tmp_path / "RECORDS").exists()


def test_users_own_file_is_kept(server, tmp_path):
    (tmp_path / "RECORDS").write_text("mine")
    with pytest.raises(ictaflow.UserError, match="so it is kept"):
        ictaflow.download("chbmit", tmp_path, mirror=server.url)
    assert (tmp_path / "RECORDS").read_text() == "mine"


def test_listed_path_outside_directory_is_rejected(server, tmp_path):
    server.files["SHA256SUMS.txt"] = b"0" * 64 + b" ../outside\n"
    with pytest.raises(ictaflow.UserError, match="path inside the corpus"):
        ictaflow.download("chbmit", tmp_path / "corpus", mirror=server.url)


def test_unknown_case_lists_choices(server, tmp_path):
    with pytest.raises(ictaflow.UserError, match="choices are chb01, chb02"):
        ictaflow.download("chbmit", tmp_path, cases=["chb99"], mirror=server.url)


def test_empty_checksum_list_is_error(server, tmp_path):
    server.files["SHA256SUMS.txt"] = b""
    with pytest.raises(ictaflow.UserError, match="lists no files"):
        ictaflow.download("chbmit", tmp_path, mirror=server.url)


def test_full_disk_names_file(server, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        with pytest.raises(ictaflow.UserError, match=r"a\.edf\.part: File too large"):
            ictaflow.download("chbmit", tmp_path, mirror=server.url)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_tilde_is_home_directory(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert ictaflow.download("chbmit", "~/chbmit", mirror=server.url) == tmp_path / "chbmit"
    assert (tmp_path / "chbmit/RECORDS").exists()
