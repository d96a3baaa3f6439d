"""Settings of the training loop and of boosted trees."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from ictaflow.errors import UserError
from ictaflow.settings import NonNegativeFloat, PositiveFloat, PositiveInt, Settings

BoosterName = Literal["lightgbm", "catboost", "xgboost"]
_TRAINED_WINDOWS_PER_S = 550  # on one core


class Training(Settings):
    """Settings of the loop that trains every network."""

    epochs: PositiveInt = 30
    patience: PositiveInt | None = 6
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-2
    plateau_patience: PositiveInt | None = 3

    def estimate_cpu_s(self, window_count: float) -> float:
        """Return the rough cost of training a built-in network on `window_count` windows per epoch."""
        return 3 + self.epochs * window_count / _TRAINED_WINDOWS_PER_S


class BoosterSettings(Settings):
    names: list[BoosterName] = Field(default=["lightgbm", "catboost", "xgboost"], min_length=1)
    trees: PositiveInt = 200
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    depth: Annotated[int, Field(ge=1, le=12)] = 5
    feature_share: Annotated[float, Field(gt=0, le=1)] = 0.3
    max_seizure_weight: Annotated[float, Field(ge=1)] = 10


_CHOICES = {"device": ("auto", "cpu", "cuda"), "precision": ("auto", "float32")}


@dataclass(frozen=True)
class Hardware:
    device: str = "auto"
    precision: str = "auto"
    threads: int = 1

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise UserError(f"{name} is {getattr(self, name)!r}; the choices are {', '.join(choices)}")


class Checkpoint(NamedTuple):
    """The checkpoint file of a training run, and a hash of the settings and inputs for which it is valid."""

    path: Path
    inputs_hash: str
