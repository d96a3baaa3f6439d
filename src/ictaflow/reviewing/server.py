"""The local server: the page, EEG on demand, and `review.json`. It listens on loopback and requires a token."""

import errno
import getpass
import secrets
import shutil
import socket
import threading
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import waitress
from flask import Flask, Response, abort, request
from waitress import wasyncore
from werkzeug.exceptions import HTTPException

from ictaflow.datasets.cohort import read_corpus
from ictaflow.datasets.seizure_table import find_seizure_tables
from ictaflow.datasets.vocabulary import LabelSettings
from ictaflow.errors import UserError, format_error
from ictaflow.files import MAX_TEXT_BYTES, encode_utf8, hash_file, hash_json, write_text
from ictaflow.reviewing import review_file
from ictaflow.reviewing.chunks import ChunkReader
from ictaflow.reviewing.page import render_page, serialize_study
from ictaflow.reviewing.study import Study, read_study

# A browser stores its settings per port, so the first free one of a fixed range is used.
DEFAULT_PORTS = range(8765, 8785)
_LOOPBACK = "127.0.0.1"
_LOOPBACK_HOSTS = (_LOOPBACK, "localhost", "::1")  # with any port, since a tunnel may use another
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer:
    """A review that is being served from a background thread. Open `url`; `close` ends it."""

    def __init__(
        self,
        path: Path,
        detections_path: Path,
        output_directory: Path,
        settings: LabelSettings,
        port: int | None,
    ) -> None:
        self.file = output_directory.absolute() / review_file.FILE_NAME
        stored = review_file.read_review(self.file)
        study = read_study(path, detections_path, output_directory, stored.review, settings)
        review_file.create_empty_review(self.file)
        self.errors = study.errors
        token = secrets.token_urlsafe(24)
        app = _create_app(study, _TableWriter(study.directory, settings), self.file, token)
        listener = _open_listener(port)
        self.url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        self._channels: dict[int, Any] = {}
        self._server = waitress.create_server(
            app, map=self._channels, sockets=[listener], threads=8, max_request_body_size=MAX_TEXT_BYTES
        )
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Return when the server has been closed."""
        self._thread.join()

    def close(self) -> None:
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<review at {self.url}>"


class _TableWriter:
    """Saves exports beside the recordings. The table is the user's file, so it is backed up, not owned."""

    def __init__(self, directory: Path, settings: LabelSettings) -> None:
        self._directory = directory
        self._settings = settings
        self._hashes = self._hash_tables()

    def save_table(self, text: str) -> str:
        """Write `seizures.csv` and return a message for the reviewer. Refuse if the table was changed."""
        if self._hash_tables() != self._hashes:
            raise UserError(
                f"the table in {self._directory} has changed since the server started; restart it"
            )
        target = self._directory / "seizures.csv"
        backups = {table: Path(shutil.copy2(table, _choose_backup_path(table))) for table in self._hashes}
        write_text(target, text)
        for table in backups:
            if not table.samefile(target):
                table.unlink()
        self._hashes = self._hash_tables()
        problems = read_corpus(self._directory, labels=self._settings).problems
        lines = [f"Saved {target}." + ("" if problems else " It passes ictaflow check.")]
        lines += [f"The earlier table is kept as {backup.name}." for backup in backups.values()]
        return "\n".join([*lines, *problems])

    def _hash_tables(self) -> dict[Path, str]:
        return {table: hash_file(table) for table in find_seizure_tables(self._directory)}


def _choose_backup_path(table: Path) -> Path:
    stem = f"seizures-until-{datetime.now():%Y-%m-%d-%H%M%S}"
    paths = (table.with_stem(f"{stem}-{index}" if index > 1 else stem) for index in count(1))
    return next(path for path in paths if not path.exists())


def _open_listener(port: int | None) -> socket.socket:
    if port is not None and port not in range(1 << 16):
        raise UserError(f"the port is {port!r}; it must be a whole number from 0 to 65535")
    for candidate in [*DEFAULT_PORTS, 0] if port is None else [port]:
        try:
            return socket.create_server((_LOOPBACK, candidate))
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise UserError(f"port {port} is in use or reserved; choose another --port")


def _create_app(study: Study, table_writer: _TableWriter, review_path: Path, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    page_data = serialize_study(study)
    chunk_reader = ChunkReader(study.headers)
    write_lock = threading.Lock()

    @app.before_request
    def check_access() -> None:
        # Checking the Host header prevents DNS rebinding.
        if urlsplit(f"//{request.host}").hostname not in _LOOPBACK_HOSTS:
            abort(403, "this server answers only as localhost.")
        if request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
            abort(403, "this server answers only its own page.")
        if not secrets.compare_digest(encode_utf8(request.args.get("token", "")), token.encode()):
            abort(403, "the token is missing or old. Open the address that ictaflow review printed last.")

    @app.get("/")
    def get_page() -> bytes:
        review, revision = review_file.read_review(review_path)
        server = {"revision": revision, "storage_name": hash_json(str(review_path))}
        return render_page(study, page_data | {"review": review, "server": server}, _get_account_name())

    @app.get("/chunks/<name>")
    def get_chunk(name: str) -> Response:
        content = chunk_reader.read_chunk(name) or abort(404, "these recordings have no such chunk.")
        return Response(content, mimetype="application/json")

    @app.post("/review")
    def synchronise_review() -> dict[str, Any]:
        """Save the posted review if its revision is current. Otherwise return the stored review."""
        body = _read_json_body()
        with write_lock, review_file.lock_review(review_path):
            stored = review_file.read_review(review_path)
            if body.get("revision") != stored.revision:
                return stored._asdict()
            if body.get("review") is None:
                return {"revision": stored.revision}
            if cause := review_file.find_format_error(body["review"]):
                abort(400, f"the posted value is {cause}.")
            if not _get_action_ids(stored.review) <= _get_action_ids(body["review"]):
                abort(400, "the posted review lacks actions that are saved already.")
            return {"revision": review_file.write_review(review_path, body["review"])}

    @app.post("/export")
    def save_export() -> dict[str, str]:
        table = _read_json_body().get("table")
        if not isinstance(table, str):
            abort(400, "the request has no table.")
        with write_lock, review_file.lock_review(review_path):
            return {"message": table_writer.save_table(table)}

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")

    @app.errorhandler(UserError)
    @app.errorhandler(OSError)
    def handle_error(error: Exception) -> Response:
        return Response(encode_utf8(format_error(error)), 500, mimetype="text/plain")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_RESPONSE_HEADERS)
        return response

    return app


def _read_json_body() -> dict[str, Any]:
    body = request.get_json()
    return body if isinstance(body, dict) else abort(400, "a JSON object is expected.")


def _get_action_ids(review: review_file.Review) -> set[str]:
    return {action["id"] for action in review["actions"]}


def _get_account_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return ""
