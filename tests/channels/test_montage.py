import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import ELECTRODES, make_noise, write_edf

from ictaflow.channels.montage import (
    BEHIND_THE_EAR_PAIRS,
    DOUBLE_BANANA,
    STANDARD_PAIRS,
    choose_bipolar_montage,
    compute_derivation_matrix,
    find_derivable_channels,
    parse_label,
)
from ictaflow.datasets.recording import Recording
from ictaflow.detectors.cnn_rnn.detector import choose_ear_layout
from ictaflow.detectors.vae_trees.detector import choose_common_layout
from ictaflow.errors import TooFewChannelsError
from ictaflow.io.reader import read_header

NAMES = [name.upper() for name in ELECTRODES]


@pytest.mark.parametrize(
    ("label", "name"),
    [
        *[("EEG T3-REF", "T7-REF"), ("EEG T5-LE", "P7-LE"), ("T4-Avg", "T8-AVG"), ("T7-CS2", "T7-CS2")],
        *[
            ("Fp1", "FP1-REF"),
            ("FP1 ", "FP1-REF"),
            ("Fp1.", "FP1-REF"),
            ("01", "O1-REF"),
            ("T8-P8-1", "T8-P8"),
        ],
        *[("BTEleft SD", "T7-P7"), ("BTEright SD", "T8-P8"), ("CROSStop SD", "T7-T8")],
    ],
)
def test_spellings_name_same_electrodes(label, name):
    assert parse_label(label) == (name, 1)


def test_numbered_labels_are_not_o1_and_o2(tmp_path):
    assert (
        read_header(write_edf(tmp_path / "a.edf", {f"0{n}": make_noise() for n in range(1, 5)})).channels
        == ()
    )


@given(st.permutations(NAMES), st.randoms(use_true_random=False))
def test_connected_montage_derives_double_banana(order, random):
    potential = {name: random.uniform(-100, 100) for name in order}
    channels = tuple(f"{name}-{random.choice(order[:index])}" for index, name in enumerate(order) if index)

    def compute_differences(pairs):
        return np.array([potential[pair.split("-")[0]] - potential[pair.split("-")[1]] for pair in pairs])

    np.testing.assert_allclose(
        compute_derivation_matrix(channels, DOUBLE_BANANA) @ compute_differences(channels),
        compute_differences(DOUBLE_BANANA),
        atol=1e-9,
    )


def test_ear_pairs_require_transverse_chain():
    assert find_derivable_channels(STANDARD_PAIRS, BEHIND_THE_EAR_PAIRS) == BEHIND_THE_EAR_PAIRS
    assert find_derivable_channels(DOUBLE_BANANA, BEHIND_THE_EAR_PAIRS) == ("P7-T7", "P8-T8")


def test_different_references_are_not_mixed():
    assert find_derivable_channels(["C3-A1", "P3-A1", "C4-A2"], ["C3-P3", "C3-C4"]) == ("C3-P3",)


@pytest.mark.parametrize(
    ("recorded", "montage"),
    [
        ([f"{name}-AVG" for name in NAMES], DOUBLE_BANANA),
        (["C3-P3", "C4-P4"], ("C3-P3", "C4-P4")),
        (["T7-REF", "P7-REF", "T8-REF", "P8-REF"], ("T7-P7", "T8-P8")),
        (["T7-P7", "T7-T8"], ("T7-P7", "T8-T7")),
        (["C3-REF", "C4-REF", "CZ-REF"], ("C3-CZ", "C4-CZ")),
        (["C3-REF", "C4-REF"], ("C3-REF", "C4-REF")),
    ],
)
def test_bipolar_montage_is_chosen_for_any_channels(recorded, montage):
    assert choose_bipolar_montage(tuple(recorded)) == montage


def make_cohort(*channel_lists):
    return [
        Recording("c", "r", str(n), str(n), ((0, 9),), tuple(c), (256,), ())
        for n, c in enumerate(channel_lists)
    ]


def test_layout_holds_what_half_of_persons_can_derive():
    referential = [f"{name}-REF" for name in NAMES]
    assert (
        choose_common_layout("standard", make_cohort(STANDARD_PAIRS, referential)).channels == STANDARD_PAIRS
    )
    assert (
        choose_common_layout("standard", make_cohort(STANDARD_PAIRS, referential, referential)).channels
        == DOUBLE_BANANA
    )
    assert set(
        choose_common_layout("by-name", make_cohort(STANDARD_PAIRS, referential, referential)).channels
    ) == set(referential)


def test_too_few_channels_error_lists_available_and_required():
    with pytest.raises(TooFewChannelsError, match=r"needs 9 of FP1-F7.* 1 can be had from 'C3-P3', 'ECG'"):
        choose_common_layout("standard", make_cohort(DOUBLE_BANANA)).check_channels(
            ["C3-P3"], ["C3-P3", "ECG"]
        )


def test_wearable_recordings_choose_wearable_layout():
    assert choose_ear_layout("auto", make_cohort(["T7-P7", "T7-T8"], ["T7-P7", "T8-P8"])).kind == "wearable"
    assert (
        choose_ear_layout("auto", make_cohort(STANDARD_PAIRS, STANDARD_PAIRS, DOUBLE_BANANA)).kind
        == "average"
    )
