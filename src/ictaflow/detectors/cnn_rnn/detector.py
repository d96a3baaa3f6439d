"""The `cnn-*` networks as a detector. The detector's name selects the architecture."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from ictaflow.channels.montage import BEHIND_THE_EAR_PAIRS, WEARABLE_PAIRS, Layout
from ictaflow.datasets.recording import Recording
from ictaflow.detectors.base import Arrays, FitStage, Fitted, PieceScorer, StagedDetector, TrainingSet
from ictaflow.detectors.cnn_rnn.settings import CnnSettings
from ictaflow.preprocessing.signal import Signal, Span

NETWORK_FILE = "network.safetensors"


def _estimate_training_cpu_s(settings: CnnSettings, hours: float) -> float:
    window_count = min(
        hours * 3600 / settings.preprocessing.window_s, settings.training.max_windows or math.inf
    )
    return settings.training.estimate_cpu_s(window_count)


class CnnRnnDetector(StagedDetector):
    Settings = CnnSettings
    settings: CnnSettings
    config_section = "cnn"
    input_name = "ear"
    input_settings = ("preprocessing",)
    uses_gpu = True
    needs_validation = True
    candidates = ("network",)
    fit_stages = (
        FitStage(
            "network",
            NETWORK_FILE,
            "_write_network",
            timeout_minutes=(120, 0.3),
            estimate_cpu_s=_estimate_training_cpu_s,
        ),
    )

    def __init__(self, settings: CnnSettings | None = None, name: str = "cnn-merged") -> None:
        super().__init__(settings, name)
        self.window_s = self.hop_s = self.settings.preprocessing.window_s
        self.annotated_only = self.settings.training.annotated_only

    def choose_layout(self, recordings: Sequence[Recording]) -> Layout:
        return choose_ear_layout(self.settings.montage, recordings)

    def prepare(self, signal: Signal, span: Span) -> Arrays:
        from ictaflow.detectors.cnn_rnn.preprocessing import prepare_filtered_signal

        return prepare_filtered_signal(signal, span, self.settings.preprocessing)

    def _write_network(self, training: TrainingSet, directory: Path, output: Path) -> None:
        from ictaflow.detectors.cnn_rnn.training import train_cnn_rnn
        from ictaflow.training.networks import save_network

        save_network(output, *train_cnn_rnn(self.name, self.settings, training))

    def load(self, fitted: Fitted) -> PieceScorer:
        from ictaflow.detectors.cnn_rnn.network import CnnRnnScorer

        return CnnRnnScorer(fitted.folder / NETWORK_FILE, self.name, self.settings, fitted)


def choose_ear_layout(montage: str, recordings: Iterable[Recording]) -> Layout:
    """Return the layout of `montage`. `auto` is `wearable` if most recordings allow only that, else `average`."""
    wearable = Layout("wearable", WEARABLE_PAIRS, 2)
    four_electrodes = Layout("average" if montage == "auto" else montage, BEHIND_THE_EAR_PAIRS, 4)
    if montage != "auto":
        return wearable if montage == "wearable" else four_electrodes
    recorded = [recording.channels for recording in recordings if recording.channels]
    wearable_count = sum(
        wearable.can_read(names) and not four_electrodes.can_read(names) for names in recorded
    )
    return wearable if 2 * wearable_count > len(recorded) else four_electrodes
