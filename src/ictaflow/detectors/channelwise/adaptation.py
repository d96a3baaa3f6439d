"""Fine-tunes a classifier on one patient by self-distillation, without the training data.

The target of each window is its current logit, except that seizures are raised well above the threshold and
background in or near an alarm is lowered. Augmented examples with their current logits prevent forgetting.
"""

from collections.abc import Sequence

import numpy as np

from ictaflow.detectors.channelwise import clips, training
from ictaflow.detectors.channelwise.augmentation import Examples, generate_examples
from ictaflow.detectors.channelwise.network import Classifier, WindowBatch, sigmoid
from ictaflow.detectors.channelwise.settings import AugmentationSettings, OptimiserSettings
from ictaflow.errors import UserError
from ictaflow.preprocessing.signal import label_windows

_OPTIMISER = OptimiserSettings(batches=200, learning_rate=5e-4, weight_decay=0, input_noise=0.1)
_AUGMENTATION = AugmentationSettings(few_channels=0.15, simulated_seizures=0.45)
_SAMPLE_COUNT = 100  # the number of augmented samples, as in the setting `scenes`
_MAX_CLIPS = 40
_MAX_WINDOWS = 3000  # each of seizure, background and false positives
# The loss is steepest near a logit of 0, so training shifts all logits to put the threshold at this value.
_SHIFTED_THRESHOLD = 1
_SEIZURE_MARGIN = 2.5  # in logits above the threshold
_BACKGROUND_MARGIN = 1.5  # in logits below the threshold
_MAX_SUPPRESSED_LOGIT = 0  # a higher logit could count towards the offset for long seizures
_LABEL_UNCERTAINTY_S = (4, 8)  # before and after a seizure


def adapt_classifier(
    classifier: Classifier,
    sources: Sequence[clips.RecordingSource],
    suppressed_starts_s: Sequence[np.ndarray],
    threshold_logit: float,
) -> tuple[Classifier, Examples] | None:
    """Return the tuned classifier and the augmented examples, or None if no window needs a new target.

    `suppressed_starts_s` holds, for each source, the start times of the windows to lower if they are background.
    """
    rng = np.random.default_rng(0)
    seizures, background, false_positives = _collect_examples(
        classifier, sources, suppressed_starts_s, threshold_logit, rng
    )
    if not len(seizures.labels) and not len(false_positives.labels):
        return None
    background_clips = clips.sample_clips(sources, _MAX_CLIPS, rng, ictal=False)
    if not background_clips:
        raise UserError("the recordings hold no usable background; add the time before or after the seizures")
    augmented = generate_examples(clips.ClipLibrary(background_clips, []), _AUGMENTATION, _SAMPLE_COUNT, rng)
    shift = _SHIFTED_THRESHOLD - threshold_logit
    teacher = _shift_logits(classifier, shift)
    mixture = [(seizures, 0.15), (background, 0.15), (false_positives, 0.1)]
    for batch in (augmented.batch, _perturb_inputs(augmented.batch, classifier.scale, rng)):
        mixture.append((Examples(batch, _compute_soft_labels(teacher.forward(batch).logits)), 0.3))
    return _shift_logits(training.optimise_weights(teacher, mixture, _OPTIMISER, rng), -shift), augmented


def _collect_examples(
    classifier: Classifier,
    sources: Sequence[clips.RecordingSource],
    suppressed_starts_s: Sequence[np.ndarray],
    threshold_logit: float,
    rng: np.random.Generator,
) -> list[Examples]:
    """Return random samples, with soft labels, of seizure, of background, and of its rare false positives."""
    buffers = [training.TopKBuffer(_MAX_WINDOWS) for _ in range(3)]
    suppressed_logit = min(_MAX_SUPPRESSED_LOGIT, threshold_logit - _BACKGROUND_MARGIN)
    for source, suppressed_s in zip(sources, suppressed_starts_s, strict=True):
        background = clips.find_background_intervals(source.recording, *_LABEL_UNCERTAINTY_S)
        distant_background = clips.find_background_intervals(source.recording, *training.SEIZURE_TOLERANCE_S)
        for batch, logits, start_s, end_s in training.iter_network_inputs(classifier, source):
            is_seizure = label_windows(start_s, end_s, source.recording.seizures)
            is_background = label_windows(start_s, end_s, background)
            is_suppressed = is_background & np.isin(start_s, suppressed_s) & (logits > suppressed_logit)
            is_false_positive = is_suppressed & label_windows(start_s, end_s, distant_background)
            targets = np.where(is_suppressed, suppressed_logit, logits)
            targets[is_seizure] = np.maximum(logits[is_seizure], threshold_logit + _SEIZURE_MARGIN)
            examples = Examples(batch, _compute_soft_labels(targets - threshold_logit + _SHIFTED_THRESHOLD))
            for buffer, mask in zip(buffers, (is_seizure, is_background, is_false_positive), strict=True):
                buffer.add_examples(examples, np.flatnonzero(mask), rng.random(mask.sum()))
    return [buffer.truncate(_MAX_WINDOWS) for buffer in buffers]


def _compute_soft_labels(logits: np.ndarray) -> np.ndarray:
    """Return the labels for which the weighted cross-entropy has its minimum at `logits`."""
    return sigmoid(logits + np.float32(np.log(training.BACKGROUND_WEIGHT)))


def _perturb_inputs(batch: WindowBatch, scale: np.ndarray, rng: np.random.Generator) -> WindowBatch:
    """Return `batch` with noise of standard deviation `scale` (inputs,), to represent other persons' EEG."""
    noise = scale * rng.standard_normal((len(batch.channel_counts), len(scale)), np.float32)
    return batch._replace(rows=batch.rows + np.repeat(noise, batch.channel_counts, axis=0))


def _shift_logits(classifier: Classifier, shift: float) -> Classifier:
    network = classifier.network
    return classifier._replace(network=network._replace(output_bias=network.output_bias + np.float32(shift)))
