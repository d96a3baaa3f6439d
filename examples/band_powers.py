"""A detector of your own, in scikit-learn: a logistic regression on band powers.

From this directory:  ictaflow run DATA --out run --detector band_powers:BandPowers
"""

import numpy as np
from scipy.signal import welch
from scipy.special import expit

from ictaflow.custom import RATE_HZ, Detector, Settings, bipolar_windows

BANDS_HZ = [(1, 4), (4, 8), (8, 13), (13, 30)]


class BandPowers(Detector):
    class Settings(Settings):  # set under `options` in the config
        alpha: float = 1.0

    input_settings = ()  # `prepare` reads no setting, so all experiments share its cache

    def prepare(self, signal, span):
        """Return each band's mean and highest log power over the usable channels."""
        microvolts, usable = bipolar_windows(signal, span)
        hertz, power = welch(microvolts, RATE_HZ)
        bands = [power[..., (hertz >= low) & (hertz < high)].mean(axis=2) for low, high in BANDS_HZ]
        log_powers = np.log1p(np.dstack(bands)) * usable[..., None]
        mean = log_powers.sum(axis=1) / usable.sum(axis=1, keepdims=True).clip(1)
        return {"features": np.hstack([mean, log_powers.max(axis=1)]), "analysed": usable.any(axis=1)}

    def fit(self, training, folder):
        from sklearn.linear_model import LogisticRegression

        features, labels = [], []
        for prepared, seizure in self.labelled(training.train):
            features.append(prepared["features"][prepared["analysed"]])
            labels.append(seizure[prepared["analysed"]])
        model = LogisticRegression(alpha=self.settings.alpha, class_weight="balanced", max_iter=1000)
        model.fit(np.vstack(features), np.concatenate(labels))
        np.savez(folder / "model.npz", weights=model.coef_[0], intercept=model.intercept_)

    def load(self, fitted):
        model = dict(np.load(fitted.folder / "model.npz"))

        def score(piece):
            probability = expit(piece.prepared["features"] @ model["weights"] + model["intercept"])
            return np.where(piece.prepared["analysed"], probability, np.nan)

        return score
