"""Settings of the `channelwise` detector. config.yaml documents each."""

from typing import Annotated

from pydantic import Field

from ictaflow.settings import NonNegativeFloat, PositiveFloat, PositiveInt, Proportion, Settings

WINDOW_S = 4
HOP_S = 2
# The sum of the look-backs in streaming.py, rounded up to whole spans: the baseline without ictal blocks, the
# flagging of those blocks, the baseline used for that flagging, and the logit offset.
HISTORY_S = 7500


class AugmentationSettings(Settings):
    """The probability of each augmentation."""

    patients: Proportion = 0.55
    few_channels: Proportion = 0.25
    dispositions: Proportion = 0.5
    lasting: Proportion = 0.2
    no_baseline: Proportion = 0.2
    seizure_baseline: Proportion = 0.13
    own_seizures: Proportion = 0.4
    borrowed_seizures: Proportion = 0.2
    simulated_seizures: Proportion = 0.25
    focal: Proportion = 0.3
    borrowed_background: Proportion = 0.25
    artefacts: Proportion = 0.48
    states: Proportion = 0.22


class OptimiserSettings(Settings):
    batches: PositiveInt = 8000
    learning_rate: PositiveFloat = 6e-3
    weight_decay: NonNegativeFloat = 0.1
    input_noise: NonNegativeFloat = 0.2


class ChannelwiseSettings(Settings):
    scenes: PositiveInt = 4500  # the number of augmented samples
    staging: AugmentationSettings = AugmentationSettings()
    width: Annotated[int, Field(ge=2)] = 96
    descent: OptimiserSettings = OptimiserSettings()
    real_share: Annotated[float, Field(ge=0, lt=0.5)] = 0.2
    hard_share: Annotated[float, Field(ge=0, lt=0.5)] = 0.1
    prior: Annotated[float, Field(gt=0, lt=1)] = 0.1
