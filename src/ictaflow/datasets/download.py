"""Resumable downloads of the public corpora, checked against their own lists of checksums."""

import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import quote

import requests
import urllib3
from requests.adapters import HTTPAdapter
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from ictaflow.errors import UserError
from ictaflow.files import hash_file, write_text

_BASE_URLS = {
    "chbmit": "https://physionet.org/files/chbmit/1.0.0",
    "siena": "https://physionet.org/files/siena-scalp-eeg/1.0.0",
}
_RESUME_ADVICE = "The same command resumes the download"
_CHECKSUM_FILE = "SHA256SUMS.txt"
_TIMEOUT_S = 60
_CHECKSUM_ATTEMPTS = 3
# The waits after consecutive dropped connections that transferred no new bytes.
_STALL_WAITS_S = (1, 2, 4, 8, 16)
_MAX_RETRY_AFTER_S = 3600

type _ProgressCallback = Callable[..., None]


class _LoggingRetry(urllib3.Retry):
    """Retries that print the cause and the length of each wait."""

    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        if response is not None:
            wait_s = self.get_retry_after(response) or self.get_backoff_time()
            cause = f"the server is busy ({response.status})"
            if wait_s > _MAX_RETRY_AFTER_S:
                raise requests.RequestException(f"{cause} and asks to wait {wait_s / 3600:.1f} h")
            print(f"{cause}; trying again in {wait_s:.0f} s", flush=True)
        super().sleep(response)


def _create_session() -> requests.Session:
    """Return a session that retries a busy server for 15 minutes, or as `Retry-After` asks."""
    retry = _LoggingRetry(
        total=13, connect=5, read=3, other=0, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=1
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def download_corpus(corpus: str, directory: Path, cases: Sequence[str], mirror: str | None) -> None:
    if corpus not in _BASE_URLS:
        raise UserError(f"{corpus!r} cannot be downloaded; the choices are {' and '.join(_BASE_URLS)}")
    base_url = (mirror or _BASE_URLS[corpus]).rstrip("/")
    listing_url = f"{base_url}/{_CHECKSUM_FILE}"
    description = TextColumn("{task.description}", markup=False)
    progress = Progress(description, BarColumn(), DownloadColumn(), TransferSpeedColumn(), transient=True)
    task = progress.add_task(_CHECKSUM_FILE)
    on_progress = partial(progress.update, task)
    try:
        with _create_session() as session, progress:
            with TemporaryDirectory() as temporary:
                _download_with_resume(session, listing_url, Path(temporary, _CHECKSUM_FILE), on_progress)
                listing = Path(temporary, _CHECKSUM_FILE).read_text(encoding="utf-8", errors="replace")
            checksums = _select_checksums(listing, cases, listing_url)
            if not (directory / _CHECKSUM_FILE).exists():
                write_text(directory / _CHECKSUM_FILE, listing)
            for index, (name, checksum) in enumerate(checksums.items(), 1):
                progress.reset(task, description=name)
                _fetch_file(session, f"{base_url}/{quote(name)}", directory / name, checksum, on_progress)
                print(f"{index} of {len(checksums)}: {name}", flush=True)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise UserError(f"{base_url}: {error}. {_RESUME_ADVICE}") from None


def _select_checksums(listing: str, cases: Sequence[str], source: str) -> dict[str, str]:
    """Return the checksum of each file to fetch, annotations first, so that a partial download is usable."""
    checksums = {}
    for line in filter(str.strip, listing.splitlines()):
        match = re.fullmatch(r"([0-9a-f]{64}) [ *]?([^/\\][^\\]*)", line.strip())
        if not match or ".." in PurePosixPath(match[2]).parts:
            raise UserError(f"{source}: {line[:100]!r} is not a checksum and a path inside the corpus")
        checksums[match[2]] = match[1]
    if not checksums:
        raise UserError(f"{source}: lists no files")
    known_cases = sorted({name.split("/")[0] for name in checksums if "/" in name})
    if unknown := sorted(set(cases).difference(known_cases)):
        raise UserError(f"no such case: {', '.join(unknown)}; the choices are {', '.join(known_cases)}")
    names = [name for name in checksums if "/" not in name or not cases or name.split("/")[0] in cases]
    return {name: checksums[name] for name in sorted(names, key=lambda name: (name.endswith(".edf"), name))}


def _fetch_file(
    session: requests.Session, url: str, path: Path, checksum: str, on_progress: _ProgressCallback
) -> None:
    if path.exists():
        if hash_file(path) != checksum:
            raise UserError(
                f"{path}: differs from the corpus's file, so it is kept; move it away to download it"
            )
        return
    partial_path = path.with_name(f".{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(_CHECKSUM_ATTEMPTS):
        _download_with_resume(session, url, partial_path, on_progress)
        if hash_file(partial_path) == checksum:
            partial_path.replace(path)
            return
        partial_path.unlink()
    raise UserError(f"{url}: the download does not match the corpus's checksum")


def _download_with_resume(
    session: requests.Session, url: str, partial_path: Path, on_progress: _ProgressCallback
) -> None:
    """Complete `partial_path`, over any number of dropped connections as long as it grows."""
    max_size = _get_size(partial_path)
    waits_s = iter(_STALL_WAITS_S)
    while True:
        try:
            return _append_remaining(session, url, partial_path, on_progress)
        except urllib3.exceptions.HTTPError:
            if _get_size(partial_path) > max_size:
                max_size = _get_size(partial_path)
                waits_s = iter(_STALL_WAITS_S)
            elif wait_s := next(waits_s, None):
                time.sleep(wait_s)
            else:
                raise


def _get_size(partial_path: Path) -> int:
    return partial_path.stat().st_size if partial_path.exists() else 0


def _append_remaining(
    session: requests.Session, url: str, partial_path: Path, on_progress: _ProgressCallback
) -> None:
    start_byte = _get_size(partial_path)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start_byte}-"} if start_byte else {})
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as response:
        if start_byte and response.status_code == requests.codes.range_not_satisfiable:
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            start_byte = 0
        on_progress(total=start_byte + int(response.headers.get("Content-Length", 0)), completed=start_byte)
        try:
            with partial_path.open("ab" if start_byte else "wb") as file:
                # Unlike iter_content, read1 also returns the bytes that arrived just before a dropped connection.
                while chunk := response.raw.read1(1 << 16, decode_content=True):
                    on_progress(advance=file.write(chunk))
        except OSError as error:  # a full disk's error has no path
            raise UserError(f"{partial_path}: {error.strerror}. {_RESUME_ADVICE}") from None
