"""Settings of the `vae-trees` detector."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ictaflow.channels.montage import STANDARD_PAIRS, find_derivable_channels
from ictaflow.preprocessing.signal import Span, make_spans
from ictaflow.settings import (
    DropoutRate,
    HalfSecondMultiple,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Settings,
)
from ictaflow.training.settings import BoosterSettings, Training

BANDS_HZ: list[tuple[str, float, float]] = [
    ("delta", 0.5, 4),
    ("theta", 4, 8),
    ("alpha", 8, 13),
    ("beta", 13, 30),
    ("gamma", 30, 70),
]


class WindowSettings(Settings):
    window_s: Annotated[HalfSecondMultiple, Field(ge=1)] = 5
    hop_s: HalfSecondMultiple = 2.5
    layout: Literal["standard", "by-name"] = "standard"

    @model_validator(mode="after")
    def _check_hop(self) -> Self:
        if self.hop_s > self.window_s:
            raise ValueError("hop_s is longer than window_s, which would leave time unanalysed")
        return self

    def make_spans(self, segments_s: Sequence[Sequence[float]]) -> list[Span]:
        return make_spans(segments_s, self.window_s, self.hop_s)


def find_layout_channels(recorded: tuple[str, ...], layout_kind: str) -> tuple[str, ...]:
    """Return the channels that a recording provides under the setting `windows.layout`."""
    return recorded if layout_kind == "by-name" else find_derivable_channels(recorded, STANDARD_PAIRS)


class DescriptorSettings(Settings):
    bands_hz: list[tuple[str, NonNegativeFloat, Annotated[float, Field(le=128)]]] = Field(
        default=BANDS_HZ, min_length=1
    )
    mains_hz: list[PositiveFloat] = [50, 60]

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if narrow_bands := [name for name, low, high in self.bands_hz if high - low < 1]:
            raise ValueError(f"the band {narrow_bands[0]} must be at least 1 Hz wide")
        if len({band[0] for band in self.bands_hz}) < len(self.bands_hz):
            raise ValueError("bands_hz has two bands with the same name")
        return self


class VaeSettings(Training):
    epochs: PositiveInt = 20
    patience: PositiveInt | None = 4
    weight_decay: NonNegativeFloat = 1e-5
    plateau_patience: PositiveInt | None = None
    latent: Annotated[int, Field(ge=8, multiple_of=8)] = 96
    filters: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128, 256)
    dropout: DropoutRate = 0.1
    beta: NonNegativeFloat = 1
    reconstruction_weight: PositiveFloat = 2000
    max_windows: Annotated[int, Field(ge=2)] = 8000
    margin_s: NonNegativeFloat = 0
    input_limit: PositiveFloat | None = 20


class SamplingSettings(Settings):
    background_ratio: PositiveFloat = 20
    background_run: PositiveInt = 4
    max_background_windows: PositiveInt = 200_000


class RefinementSettings(Settings):
    use: Literal["both", "descriptors", "vae"] = "both"
    unexplained: bool = True
    clip_quantile: Annotated[float, Field(ge=0, lt=0.5)] = 0.001
    keep: PositiveInt = 160
    selector_trees: PositiveInt = 100


class VaeTreesSettings(Settings):
    windows: WindowSettings = WindowSettings()
    descriptors: DescriptorSettings = DescriptorSettings()
    vae: VaeSettings = VaeSettings()
    encode: Literal["halves", "windows"] = "halves"
    sampling: SamplingSettings = SamplingSettings()
    refinement: RefinementSettings = RefinementSettings()
    boosters: BoosterSettings = BoosterSettings()
