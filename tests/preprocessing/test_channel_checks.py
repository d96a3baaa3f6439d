"""Detection of a wrong unit and of the reference electrode from the samples."""

import numpy as np
import pytest
from support.recordings import (
    ELECTRODES,
    make_noise,
    make_sine,
    open_file_signal,
    read_segment,
    simulate_scalp_eeg,
    write_edf,
)

from ictaflow.channels.montage import DOUBLE_BANANA
from ictaflow.errors import UserError

EEG = simulate_scalp_eeg(100)
TIME_S = np.arange(100 * 256) / 256


def write_scaled_edf(path, eeg, factor):
    """Write the EEG so that it reads as `factor` times itself."""
    return write_edf(
        path / "a.edf", eeg, fields={"low": f"{-3000 * factor:.7g}", "high": f"{3000 * factor:.7g}"}
    )


@pytest.mark.parametrize("factor", [1e-3, 1e3])
@pytest.mark.parametrize(
    "is_active", [TIME_S >= 0, TIME_S > 90, TIME_S % 4 > 2], ids=["all", "end", "dropouts"]
)
def test_unit_that_is_wrong_by_1000_is_rejected(tmp_path, factor, is_active):
    with pytest.raises(UserError, match=r"a\.edf: an amplitude of .* is implausible"):
        open_file_signal(
            write_scaled_edf(tmp_path, {label: values * is_active for label, values in EEG.items()}, factor)
        )


@pytest.mark.parametrize(
    ("change", "factor"),
    [
        (lambda values: values, 0.05),
        (lambda values: values, 30),
        (lambda values: values / 10 + make_sine(50, 100, microvolts=2500), 10),
        (lambda values: np.where(TIME_S > 80, values, make_noise(100) / 300), 1),
        (lambda values: 0 * values, 1),
    ],
    ids=["low voltage", "noisy", "25 mV of hum", "mostly unplugged", "flat"],
)
def test_unusual_but_plausible_amplitude_is_accepted(tmp_path, change, factor):
    path = write_scaled_edf(tmp_path, {label: change(values) for label, values in EEG.items()}, factor)
    assert len(open_file_signal(path).channels) == 19


@pytest.mark.parametrize("reference", ["Cz", "Pz"])
@pytest.mark.parametrize("unplugged", [[], ["A1"], ["A1", "A2", "Oz", "FT9"]])
def test_flat_reference_is_found_among_unplugged_inputs(tmp_path, reference, unplugged):
    eeg = {label: values - EEG[reference] for label, values in EEG.items()}
    path = write_edf(tmp_path / "a.edf", eeg | dict.fromkeys(unplugged, 0 * TIME_S))
    microvolts, usable = read_segment(path, DOUBLE_BANANA)
    assert usable.all()
    np.testing.assert_allclose(microvolts, read_segment(write_edf(path, EEG), DOUBLE_BANANA)[0], atol=1e-3)


@pytest.mark.parametrize("lost", [["T7"], ["Fp1", "O2"], ["Fz", "Cz"], [*ELECTRODES[:16], "Cz"]])
def test_zero_non_reference_electrodes_are_faulty(tmp_path, lost):
    signal = open_file_signal(write_edf(tmp_path / "a.edf", EEG | dict.fromkeys(lost, 0 * TIME_S)))
    faulty = np.array(signal.channels)[signal.read_block(0, 0).faulty.all(axis=1)]
    assert set(faulty) == {f"{label.upper()}-REF" for label in lost}
