"""Settings for a cohort's persons, selection, splits and simulation."""

from typing import Annotated, Literal

from pydantic import Field

from ictaflow.settings import NonNegativeFloat, PositiveInt, Proportion, Settings


class PersonSettings(Settings):
    same_id: Literal["ask", "one-person", "strangers"] = "ask"
    aliases: dict[str, str] = Field(default_factory=dict)


class SelectionSettings(Settings):
    min_age_years: PositiveInt | None = None
    min_duration_s: NonNegativeFloat = 0
    full_corpora: list[str] = Field(default_factory=list)


class SplitSettings(Settings):
    kind: Literal["auto", "one-out", "k-fold", "holdout", "official", "fixed"] = "auto"
    folds: Annotated[int, Field(ge=2)] = 5
    seed: Annotated[int, Field(ge=0)] = 0
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    little_background_h: NonNegativeFloat = 10
    inner_folds: Annotated[int, Field(ge=2)] = 4
    test_persons: list[str] = Field(default_factory=list)
    validation_persons: list[str] = Field(default_factory=list)


class SimulationSettings(Settings):
    persons: Annotated[int, Field(ge=1, le=999)] = 7
    recordings: PositiveInt = 2
    minutes: Annotated[float, Field(ge=1, le=44_640)] = 6
    seizures_per_hour: NonNegativeFloat = 15
    faint_share: Proportion = 0.35
    rate_hz: Annotated[int, Field(ge=128, le=2048)] = 256
    seed: Annotated[int, Field(ge=0)] = 0
