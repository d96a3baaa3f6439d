"""A detector for tests of `detect`: quick to import and to run, and it looks back."""

import numpy as np

from ictaflow.channels.montage import ANY_MONTAGE, choose_bipolar_montage
from ictaflow.detectors.base import Detector
from ictaflow.inference.manifest import write_model
from ictaflow.preprocessing.signal import TICK_SAMPLES

LOUDNESS = "support.loudness:Loudness"


class Loudness(Detector):
    """Scores the loudest channel against the quietest window of the five minutes before."""

    history_s = 300
    margin_s = 0
    scored_s = 0  # by this process

    def prepare(self, signal, span):
        microvolts, usable = signal.read(
            choose_bipolar_montage(signal.channels), span.segment_index, span.first_tick, span.stop_tick
        )
        deviations = span.split_into_windows(microvolts, TICK_SAMPLES).std(axis=2, dtype=np.float64)
        return {"loudness": deviations * span.split_into_windows(usable).all(axis=2)}

    def fit(self, training, folder):
        raise NotImplementedError

    def load(self, fitted):
        return self._score

    def _score(self, piece):
        Loudness.scored_s += piece.span.windows * self.hop_s
        loudness = piece.prepared["loudness"]
        loudest = np.where(loudness.any(axis=0), loudness.max(axis=0), np.nan)
        count = round(self.history_s / self.hop_s)
        recent = np.append(piece.memory.get("recent", np.full(count, np.nan)), loudest)
        piece.memory["recent"] = recent[-count:]
        quietest = np.fmin.reduce(np.lib.stride_tricks.sliding_window_view(recent, count + 1), axis=1)
        drive = {
            f"channel:{name}": own
            for name, own in zip(choose_bipolar_montage(piece.signal.channels), loudness, strict=True)
        }
        return {"probability": 1 - quietest / loudest, **drive}


def save_loudness(folder, **point):
    point = {"candidate": "probability", "threshold": 0.5, "smoothing_s": 10, "min_run_s": 6} | point
    facts = {
        "detector": LOUDNESS,
        "settings": {},
        "layout": ANY_MONTAGE._asdict(),
        "operating_point": point | {"little_background": True, "background_h": 0},
        "trained_on": [
            {"corpus": "nothing", "evidence": "simulated", "persons": [], "hours": 0, "seizures": 0}
        ],
    }
    write_model(folder, {}, facts)
    return folder
