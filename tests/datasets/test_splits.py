import pytest
from hypothesis import given
from hypothesis import strategies as st

from ictaflow.datasets import splits
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.datasets.settings import SplitSettings
from ictaflow.errors import UserError


def build_recordings(count, seizures=(), splits=None):
    return [
        Recording(
            f"c{n % 2}",
            f"r{n}",
            f"p{n:02}",
            "",
            ((0, 9),),
            (),
            (),
            tuple(seizures),
            split=splits and splits[n],
        )
        for n in range(count)
    ]


@given(st.integers(4, 40), st.sampled_from(["one-out", "k-fold"]), st.integers(0, 9))
def test_each_person_is_tested_once_and_splits_are_disjoint(count, kind, seed):
    split, recordings = SplitSettings(kind=kind, seed=seed), build_recordings(count)
    persons = [recording.person for recording in recordings]
    outer = splits.make_outer_folds(recordings, split, False)
    assert sorted(person for fold in outer for person in fold.test) == persons
    assert outer == splits.make_outer_folds(build_recordings(count, [Seizure(1, 2)]), split, False)
    has_seizures = {person: index < 3 or kind == "k-fold" for index, person in enumerate(persons)}
    for fold in outer:
        train, validation = splits.split_train_validation(fold, has_seizures, split)
        assert sorted(train + validation + fold.test) == persons
        assert any(map(has_seizures.get, train)) and any(map(has_seizures.get, validation))


def test_default_split_follows_cohort_and_detector():
    def get_fold_names(recordings, one_out=True):
        return [fold.name for fold in splits.make_outer_folds(recordings, SplitSettings(), one_out)]

    assert len(get_fold_names(build_recordings(30))) == 30
    assert get_fold_names(build_recordings(31)) == ["1", "2", "3", "4", "5"]
    assert get_fold_names(build_recordings(30), False) == ["1", "2", "3", "4", "5"]
    (official,) = splits.make_outer_folds(
        build_recordings(3, splits=["test", "train", "validation"]), SplitSettings(), False
    )
    assert official == ("official", ["p01", "p02"], ["p00"], ["p02"])


def test_fixed_split_takes_named_persons():
    split = SplitSettings(test_persons=["p00"], validation_persons=["p03"])
    (fold,) = splits.make_outer_folds(build_recordings(4), split, False)
    assert splits.split_train_validation(fold, dict.fromkeys(fold.pool, True), split) == (
        ["p01", "p02"],
        ["p03"],
    )
    with pytest.raises(UserError, match="no such person: p9"):
        splits.make_outer_folds(build_recordings(4), SplitSettings(test_persons=["p9"]), False)


def test_too_few_persons_are_error_and_never_split_within_person():
    with pytest.raises(UserError, match="too few persons"):
        splits.split_train_validation(
            splits.OuterFold("a", ["b", "c"], ["a"], []), {"b": True, "c": False}, SplitSettings()
        )
