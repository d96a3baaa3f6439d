"""Settings of the search for an operating point."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from ictaflow.errors import UserError
from ictaflow.settings import NonNegativeFloat, PositiveFloat, Proportion, Settings

Seconds = Annotated[float, Field(ge=0, le=600)]
Objective = Literal["window-f1", "event-f1", "event-budget", "specificity"]
# For a detector that gives no defaults. A `tail_logit` of 100 does not constrain the tail.
_FALLBACK_DEFAULTS = {"hold": 1, "join_s": 0, "false_events_per_day": 12, "tail_logit": 100}


class CalibrationSettings(Settings):
    """A setting that is None takes the detector's default."""

    objective: Objective | None = None
    smoothing_s: Annotated[list[Seconds], Field(min_length=1)] | None = None
    min_run_s: Annotated[list[Seconds], Field(min_length=1)] | None = None
    hold: Annotated[float, Field(ge=1)] | None = None
    join_s: Annotated[float, Field(ge=0, le=60)] | None = None
    false_alarm_caps_per_h: list[NonNegativeFloat] = Field(default=[2, 5, 10, 20], min_length=1)
    min_sensitivity: Proportion = 0.5
    guardrail_per_h: NonNegativeFloat = 10
    guard_recordings: bool = True
    false_events_per_day: NonNegativeFloat | None = None
    tail_logit: PositiveFloat | None = None
    background_in_alarm: Proportion = 0.03
    specificity: Proportion = 0.95

    def check_background_hours(self, background_h: float, required_h: float) -> None:
        """Raise UserError if the configured objective needs more than `background_h` hours of background."""
        if background_h < required_h and self.objective not in (None, "specificity"):
            raise UserError(
                f"calibration.objective: {self.objective} needs {required_h:g} h of background to calibrate on, "
                f"and there are {background_h:.2f} h. Add recordings, leave the objective out, "
                "or lower split.little_background_h"
            )

    def fill_defaults(self, defaults: Mapping[str, Any], little_background: bool) -> CalibrationSettings:
        """Return the settings with a detector's `defaults` filled in.

        With `little_background`, hourly and daily rates cannot be estimated, so the default objective is `specificity`.
        """
        fallback = {"objective": "specificity"} if little_background else {}
        return CalibrationSettings(
            **{**_FALLBACK_DEFAULTS, **defaults, **fallback, **self.model_dump(exclude_none=True)}
        )
