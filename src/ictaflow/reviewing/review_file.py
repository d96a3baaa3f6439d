"""`review.json` on disk. The page creates and validates its content; see scripts/review/file.js."""

import hashlib
import json
import os
import re
from collections.abc import Set
from pathlib import Path
from typing import IO, Any, NamedTuple

from ictaflow.errors import UserError
from ictaflow.files import read_text, write_atomically
from ictaflow.locks import acquire_lock

FORMAT_VERSION = 2
FILE_NAME = "review.json"

Review = dict[str, Any]


class StoredReview(NamedTuple):
    review: Review
    revision: str  # changes whenever the file does


def read_review(path: Path) -> StoredReview:
    """Return the review in a file, or an empty one if there is no file."""
    if not path.exists():
        return StoredReview({"format": FORMAT_VERSION, "recordings": {}, "decisions": {}, "actions": []}, "")
    text = read_text(path)
    try:
        review = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}: not valid JSON ({error}), so it is kept; repair or move it") from None
    if cause := find_format_error(review):
        raise UserError(f"{path}: {cause}, so it is kept; choose another --out")
    return StoredReview(review, _compute_revision(text))


def find_format_error(review: Any) -> str | None:
    """Return why `review` is not a review in this format, or None if it is one."""
    match review:
        case {"format": int(version)} if version > FORMAT_VERSION:
            return f"written by a newer ictaflow (review format {version})"
        case {"format": 2, "recordings": dict(recordings), "actions": list(actions)}:
            has_ids = all(isinstance(item, dict) and isinstance(item.get("id"), str) for item in actions)
            if has_ids and all(isinstance(recording, dict) for recording in recordings.values()):
                return None
    return "not a review"


def select_recordings(review: Review, identities: Set[str]) -> Review:
    """Return the part of `review` that concerns the recordings with these `identities`."""

    def is_selected(value: Any) -> bool:
        # An identity is a whole string, or the start of a decision's id.
        return not identities.isdisjoint(re.findall(r'"([\w-]+)', json.dumps(value)))

    action_ids = {action["id"] for action in review["actions"] if is_selected(action)}
    return {
        "format": FORMAT_VERSION,
        "recordings": {key: value for key, value in review["recordings"].items() if key in identities},
        "decisions": dict(filter(is_selected, review.get("decisions", {}).items())),
        "actions": [action for action in review["actions"] if action.get("of", action["id"]) in action_ids],
    }


def lock_review(path: Path) -> IO[str]:
    """Return the lock that servers hold while they read and replace the review at `path`."""
    return acquire_lock(path.with_name(".review.lock"))


def create_empty_review(path: Path) -> None:
    """Write an empty review, unless the file exists. Another process may have saved it meanwhile."""
    with lock_review(path):
        if not path.exists():
            write_review(path, read_review(path).review)


def write_review(path: Path, review: Review) -> str:
    """Replace the file atomically and durably, and return its revision."""
    text = _format_review(review)
    with write_atomically(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    return _compute_revision(text)


def _format_review(review: Review) -> str:
    """Return JSON with one line for each recording, decision and action."""

    def format_value(value: Any) -> str:
        if value and isinstance(value, list):
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        if value and isinstance(value, dict):
            return "{\n  " + ",\n  ".join(json.dumps({key: value[key]})[1:-1] for key in value) + "\n }"
        return json.dumps(value)

    return "{\n" + ",\n".join(f" {json.dumps(key)}: {format_value(review[key])}" for key in review) + "\n}\n"


def _compute_revision(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
