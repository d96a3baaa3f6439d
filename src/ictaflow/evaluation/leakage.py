"""Which persons of a corpus a model has already seen: in training, in adaptation or in calibration."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ictaflow.datasets.cohort import get_public_person_id
from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.recording import Recording
from ictaflow.datasets.settings import PersonSettings
from ictaflow.errors import UserError
from ictaflow.files import read_json, to_safe_name
from ictaflow.formatting import format_truncated
from ictaflow.inference.manifest import BUILTIN, MANIFEST_NAME, get_model_directory
from ictaflow.inference.pseudonyms import pseudonymise
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.fingerprint import hash_samples
from ictaflow.progress import track_progress

Manifest = Mapping[str, Any]
ADAPTATION_HASHES_KEY = (
    "spot_digests"  # the key, in a step of `derived_from`, of the recordings that `adapt` trained on
)
_SAMPLED_BLOCK_COUNT = 4
_MAX_LISTED_COUNT = 10


class SubjectOverlap(NamedTuple):
    """A person of the new data, and why they may be one whom the model has seen."""

    subject: str
    reason: str
    is_certain: bool = True


def hash_all_samples(corpora: Sequence[Corpus]) -> dict[str, str]:
    """Return the hash of all samples of each recording, by `corpus/name`. A manifest's `inputs` lists such hashes."""
    files = [(corpus, recording) for corpus in corpora for recording in corpus.recordings]
    return _hash_files(files, "recordings compared with the training data", None)


def hash_sampled_blocks(corpus: Corpus, recordings: Sequence[Recording]) -> dict[str, str]:
    """Return the hash of a few minutes of each recording, whose cost is independent of its length."""
    files = [(corpus, recording) for recording in recordings]
    return _hash_files(files, "recordings identified", _SAMPLED_BLOCK_COUNT)


def _hash_files(
    files: Sequence[tuple[Corpus, Recording]], progress_label: str, max_block_count: int | None
) -> dict[str, str]:
    return {
        f"{corpus.name}/{recording.name}": digest
        for corpus, recording in track_progress([file for file in files if file[1].channels], progress_label)
        if (digest := hash_samples(open_signal(corpus.headers[recording.name])[0], max_block_count))
    }


def find_overlap_by_id(
    manifest: Manifest, recordings: Sequence[Recording], settings: PersonSettings
) -> list[SubjectOverlap]:
    """Return the persons whose id is that of a training person.

    A public id, or the same id in a corpus of the same name, is the same person. The same id in another
    corpus is, as in a run, unless `settings` say otherwise. That rule skips the corpora of `builtin`,
    which are public and so unrelated to a user's ids.
    """
    builtin_corpora = _read_builtin_corpora()
    overlaps = {}
    for trained in manifest["trained_on"]:
        trained_ids = set(trained["persons"])
        for recording in {(file.corpus, file.case): file for file in recordings}.values():
            subject, corpus, case = recording.subject, recording.corpus, recording.case
            ids = {to_safe_name(case), recording.person, to_safe_name(f"{corpus}-{case}")}
            if trained_ids.isdisjoint(map(pseudonymise, ids)):
                continue
            if get_public_person_id(recording.person) or pseudonymise(corpus) == trained["corpus"]:
                overlaps[subject] = SubjectOverlap(subject, "is among the training persons")
            elif settings.same_id != "strangers" and trained not in builtin_corpora:
                reason = "has the id of a training person of another corpus"
                overlaps.setdefault(
                    subject, SubjectOverlap(subject, reason, settings.same_id == "one-person")
                )
    return list(overlaps.values())


def find_overlap_by_samples(
    seen_hashes: Iterable[str], recordings: Sequence[Recording], hashes: Mapping[str, str]
) -> list[SubjectOverlap]:
    """Return the persons with a recording whose entry in `hashes` is among `seen_hashes`."""
    seen = set(seen_hashes)
    reasons = {
        recording.subject: f"has {recording.name}, whose samples the model has seen"
        for recording in recordings
        if hashes.get(f"{recording.corpus}/{recording.name}") in seen
    }
    return [SubjectOverlap(subject, reason) for subject, reason in reasons.items()]


def find_adaptation_overlap(manifest: Manifest, corpora: Sequence[Corpus]) -> list[SubjectOverlap]:
    """Return the persons with a recording that the model, or one that it was derived from, was adapted on."""
    seen_hashes = [
        digest for step in manifest["derived_from"] for digest in step.get(ADAPTATION_HASHES_KEY, [])
    ]
    return [
        overlap
        for corpus in (corpora if seen_hashes else [])
        for overlap in find_overlap_by_samples(
            seen_hashes, corpus.recordings, hash_sampled_blocks(corpus, corpus.recordings)
        )
    ]


def check_no_training_overlap(overlaps: Sequence[SubjectOverlap]) -> None:
    if not overlaps:
        return
    lines = ["A model cannot be tested on persons that it was trained on:"]
    lines.append(
        format_truncated([f"  {each.subject} {each.reason}" for each in overlaps], _MAX_LISTED_COUNT, "\n")
    )
    lines.append("Leave them out; a run's report has their results from folds that did not see them.")
    if not all(overlap.is_certain for overlap in overlaps):
        lines.append(
            "If equal ids in different corpora are different persons, add --strangers (strangers=True)."
        )
    raise UserError("\n".join(lines))


def list_tuning_cautions(
    manifest: Manifest, recordings: Sequence[Recording], hashes: Mapping[str, str]
) -> tuple[str, ...]:
    """Return cautions if the model was adapted to a patient, or calibrated on some of `recordings`."""
    steps = manifest["derived_from"]
    cautions = []
    if any("person" in step for step in steps):
        cautions.append("This model was adapted to a patient, so its figures are not patient-independent.")
    seen_hashes = [digest for step in steps for digest in step.get("inputs", [])]
    if subjects := sorted(
        overlap.subject for overlap in find_overlap_by_samples(seen_hashes, recordings, hashes)
    ):
        names = format_truncated(subjects, _MAX_LISTED_COUNT)
        cautions.append(
            f"This model was tuned on recordings of {names} that are tested here, so expect worse results on new ones."
        )
    return tuple(cautions)


def _read_builtin_corpora() -> list[Any]:
    path = get_model_directory(BUILTIN) / MANIFEST_NAME
    return read_json(path)["trained_on"] if path.exists() else []
