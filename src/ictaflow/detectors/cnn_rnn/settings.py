"""Settings of the behind-the-ear detectors."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ictaflow.settings import (
    DropoutRate,
    HalfSecondMultiple,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Settings,
)
from ictaflow.training.settings import Training

Frequency = Annotated[float, Field(gt=0, lt=128)]


class PreprocessingSettings(Settings):
    window_s: HalfSecondMultiple = 2
    notches_hz: list[Frequency] = [50, 60]
    notch_q: Annotated[float, Field(gt=0, le=50)] = 30
    highpass_hz: Annotated[Frequency, Field(ge=0.25)] = 1
    lowpass_hz: Frequency = 25
    slopes: Literal["doubled", "stated"] = "doubled"

    @model_validator(mode="after")
    def _check_passband(self) -> Self:
        if self.highpass_hz >= self.lowpass_hz:
            raise ValueError("highpass_hz must be below lowpass_hz")
        return self


class CnnTrainingSettings(Training):
    seizure_weight: PositiveFloat = 10
    overlap_s: Annotated[NonNegativeFloat, Field(multiple_of=0.5)] = 0.5
    flip: bool = True
    annotated_only: bool = False
    max_windows: Annotated[int, Field(ge=2)] | None = 20_000
    robust_epochs: PositiveInt = 3
    robust_penalty: NonNegativeFloat = 0.5


class CnnSettings(Settings):
    montage: Literal["auto", "average", "bipolar", "wearable"] = "auto"
    preprocessing: PreprocessingSettings = PreprocessingSettings()
    plausible_uv: tuple[NonNegativeFloat, PositiveFloat] = (0.01, 5000)
    clip: PositiveFloat = 0.5
    hidden: PositiveInt = 128
    conv_dropout: DropoutRate = 0.3
    head_dropout: DropoutRate = 0.4
    training: CnnTrainingSettings = CnnTrainingSettings()

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if "training" in self.model_fields_set and self.training.overlap_s >= self.preprocessing.window_s:
            raise ValueError("training.overlap_s must be shorter than preprocessing.window_s")
        return self
