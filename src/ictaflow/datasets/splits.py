"""Splits by person, outer and inner.

The outer split depends only on ids and corpora, and the inner split only on the training pool, so no
label or signal of a held-out person affects either.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ictaflow.datasets.recording import Recording
from ictaflow.datasets.settings import SplitSettings
from ictaflow.errors import UserError
from ictaflow.files import hash_json

_MAX_LEAVE_ONE_OUT_PERSONS = 30
_ROLES = ("train", "validation", "test")


class OuterFold(NamedTuple):
    name: str
    pool: list[str]
    test: list[str]
    validation: list[str]  # empty unless the corpus or the user fixes it


def make_outer_folds(recordings: Sequence[Recording], split: SplitSettings, one_out: bool) -> list[OuterFold]:
    """Return the folds. By default everyone is tested once: in k folds or, with `one_out`, in a fold each."""
    persons = sorted({recording.person for recording in recordings})
    kind = _resolve_split_kind(recordings, split, one_out)
    roles = _get_official_roles(recordings)
    validation = _get_fixed_validation(recordings, split)
    if kind == "official":
        test_sets = {"official": [person for person in persons if roles.get(person) == "test"]}
    elif kind == "fixed":
        test_sets = {"1": _validate_persons(split.test_persons, persons, "test_persons")}
    elif kind == "one-out":
        test_sets = {person: [person] for person in persons}
    else:
        corpora = defaultdict(set)
        for recording in recordings:
            corpora[recording.person].add(recording.corpus)
        order = sorted(_shuffle_persons(persons, split.seed), key=lambda person: sorted(corpora[person]))
        fold_count = min(split.folds, len(persons))
        test_sets = {
            str(n + 1): sorted(order[n::fold_count]) for n in range(1 if kind == "holdout" else fold_count)
        }
    if not all(test_sets.values()):
        raise UserError(f"the {kind} split has no test persons")
    if kind == "fixed" and (overlap := set(validation) & set(test_sets["1"])):
        raise UserError(
            f"split: {', '.join(sorted(overlap))} cannot be in both test_persons and validation_persons"
        )
    return [
        OuterFold(name, [p for p in persons if p not in test], test, [p for p in validation if p not in test])
        for name, test in test_sets.items()
    ]


def make_final_fold(recordings: Sequence[Recording], split: SplitSettings) -> OuterFold:
    persons = sorted({recording.person for recording in recordings})
    return OuterFold("final", persons, [], _get_fixed_validation(recordings, split))


def split_train_validation(
    fold: OuterFold, has_seizures: Mapping[str, bool], split: SplitSettings
) -> tuple[list[str], list[str]]:
    """Return training and validation persons, each with seizures among them.

    `has_seizures` has an entry for each person whose recordings the detector can read.
    """
    usable = _shuffle_persons(has_seizures.keys() & fold.pool, split.seed, fold.name)
    positive = [person for person in usable if has_seizures[person]]
    negative = [person for person in usable if not has_seizures[person]]
    validation = [person for person in usable if person in fold.validation]
    if not validation:
        validation = positive[: min(len(positive) - 1, max(1, round(split.validation_share * len(positive))))]
        validation += negative[: round(split.validation_share * len(negative))]
    train = [person for person in usable if person not in validation]
    if not (any(map(has_seizures.get, train)) and any(map(has_seizures.get, validation))):
        raise UserError(
            f"fold {fold.name}: too few persons. Training and validation each need a person with seizures in "
            f"recordings that the detector can read; of {len(fold.pool)} not held out, {len(positive)} have any"
        )
    return sorted(train), sorted(validation)


def make_inner_folds(has_seizures: Mapping[str, bool], split: SplitSettings) -> list[list[str]]:
    """Return groups of persons for out-of-fold scores, with the seizures spread over them."""
    order = sorted(
        _shuffle_persons(has_seizures, split.seed, "inner"), key=lambda person: not has_seizures[person]
    )
    fold_count = min(split.inner_folds, len(order))
    return [sorted(order[index::fold_count]) for index in range(fold_count)]


def _resolve_split_kind(recordings: Sequence[Recording], split: SplitSettings, one_out: bool) -> str:
    if split.kind != "auto":
        return split.kind
    if split.test_persons:
        return "fixed"
    if all(r.split for r in recordings) and {"train", "test"} <= {r.split for r in recordings}:
        return "official"
    is_small = len({recording.person for recording in recordings}) <= _MAX_LEAVE_ONE_OUT_PERSONS
    return "one-out" if one_out and is_small else "k-fold"


def _get_official_roles(recordings: Sequence[Recording]) -> dict[str, str]:
    labelled = sorted((_ROLES.index(r.split), r.person) for r in recordings if r.split)
    return {person: _ROLES[role] for role, person in labelled}


def _get_fixed_validation(recordings: Sequence[Recording], split: SplitSettings) -> list[str]:
    if split.validation_persons:
        return _validate_persons(
            split.validation_persons, {r.person for r in recordings}, "validation_persons"
        )
    if _resolve_split_kind(recordings, split, False) == "official":
        return sorted(name for name, role in _get_official_roles(recordings).items() if role == "validation")
    return []


def _validate_persons(names: Sequence[str], persons: Iterable[str], key: str) -> list[str]:
    if unknown := sorted(set(names) - set(persons)):
        raise UserError(f"split.{key}: no such person: {', '.join(unknown)}")
    return sorted(set(names))


def _shuffle_persons(persons: Iterable[str], *seed: int | str) -> list[str]:
    return sorted(persons, key=lambda person: hash_json([*seed, person]))
