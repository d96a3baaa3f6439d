"""Fits the classifier: first on augmented examples, then also on real windows and mined hard negatives."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ictaflow.channels.montage import choose_bipolar_montage
from ictaflow.datasets.shards import CachedRecording
from ictaflow.detectors.base import TrainingSet
from ictaflow.detectors.channelwise import clips
from ictaflow.detectors.channelwise.augmentation import Examples, generate_examples
from ictaflow.detectors.channelwise.inputs import INPUT_NAMES
from ictaflow.detectors.channelwise.network import Classifier, Network, WindowBatch, sigmoid
from ictaflow.detectors.channelwise.settings import HOP_S, WINDOW_S, ChannelwiseSettings, OptimiserSettings
from ictaflow.detectors.channelwise.streaming import StreamingClassifier
from ictaflow.errors import UserError
from ictaflow.files import write_json
from ictaflow.preprocessing.signal import label_windows, make_spans

_MAX_BACKGROUND_CLIPS = 800
_MAX_SEIZURE_CLIPS = 600
_FIRST_STAGE_FRACTION = 0.3  # of the batches, before mining
_MAX_REAL_WINDOWS = 20_000
_MAX_HARD_NEGATIVES = 8000
_MAX_HARD_FRACTION = 0.05  # of the background windows
_MAX_HARD_PER_SPAN = 30  # so that one long artefact does not fill the buffer
SEIZURE_TOLERANCE_S = (30, 60)  # before and after a seizure; SzCORE counts no false event there
_MISSING_CLASS_MESSAGE = "the training persons need 4 s of {} on two usable channels; is the signal flat?"

_BATCH_SIZE = 96  # in windows
_BETA1 = 0.9
_BETA2 = 0.99
_WARMUP_FRACTION = 0.05
_NOISE_ROWS = 8000  # drawn once, since new noise for each batch would cost more than the batch
BACKGROUND_WEIGHT = 2  # in the loss, relative to seizure

Mixture = Sequence[tuple[Examples, float]]  # each with its fraction of a batch


class AugmentedFold(NamedTuple):
    """Some persons' recordings, and the examples generated from their EEG alone."""

    sources: Sequence[CachedRecording]
    examples: Examples | None  # None without a background clip


@threadpool_limits.wrap(1)
def augment_folds(training: TrainingSet, settings: ChannelwiseSettings) -> list[AugmentedFold]:
    """Return each inner fold, or one fold of all persons. Samples are divided by the folds' patient counts."""
    rng = np.random.default_rng(training.seed)
    groups = [[s for s in training.train if s.recording.person in fold] for fold in training.inner_folds]
    groups = groups or [training.train]
    weights = np.array([len({s.recording.person for s in g if s.recording.seizures}) + 0.5 for g in groups])
    folds = []
    has_seizure = False
    for sources, fraction in zip(groups, weights / weights.sum(), strict=True):
        background = clips.sample_clips(sources, _MAX_BACKGROUND_CLIPS // len(groups), rng, ictal=False)
        seizures = clips.sample_clips(sources, _MAX_SEIZURE_CLIPS // len(groups), rng, ictal=True)
        has_seizure |= bool(seizures)
        library = clips.ClipLibrary(background, seizures)
        sample_count = int(np.ceil(fraction * settings.scenes))
        examples = generate_examples(library, settings.staging, sample_count, rng) if background else None
        folds.append(AugmentedFold(sources, examples))
    if not has_seizure:
        raise UserError(_MISSING_CLASS_MESSAGE.format("seizure"))
    return folds


@threadpool_limits.wrap(1)  # threads gain nothing on these small matrices, and would change the rounding
def fit_classifier(folds: Sequence[AugmentedFold], settings: ChannelwiseSettings, seed: int) -> Classifier:
    rng = np.random.default_rng([seed, 1])
    augmented = [fold.examples for fold in folds if fold.examples is not None]
    if not augmented:
        raise UserError(_MISSING_CLASS_MESSAGE.format("background"))
    window_count = sum(len(examples.labels) for examples in augmented)
    augmented_share = 1 - settings.real_share - settings.hard_share
    mixture = [(examples, augmented_share * len(examples.labels) / window_count) for examples in augmented]
    rows = _subsample_windows(augmented, 2000).rows
    network = Network.initialise(len(INPUT_NAMES), settings.width, rng)
    classifier = Classifier(rows.mean(axis=0), rows.std(axis=0) + np.float32(0.02), network)
    optimiser = settings.descent
    first_stage = optimiser.model_copy(update={"batches": int(_FIRST_STAGE_FRACTION * optimiser.batches)})
    second_stage = optimiser.model_copy(update={"batches": optimiser.batches - first_stage.batches})
    classifier = optimise_weights(classifier, mixture, first_stage, rng)
    real, hard = _mine_examples(classifier, [source for fold in folds for source in fold.sources], rng)
    mixture += [(real, settings.real_share), (hard, settings.hard_share)]
    return optimise_weights(classifier, mixture, second_stage, rng)


def save_classifier(directory: Path, classifier: Classifier, examples: Sequence[Examples]) -> None:
    """Write the weights, and each input's importance: the relative logit change when it is set to its mean."""
    batch = _subsample_windows(examples, 300)
    logits = classifier.forward(batch).logits
    changes = np.empty(len(INPUT_NAMES))
    for column, centre in enumerate(classifier.centre):
        rows = batch.rows.copy()
        rows[:, column] = centre
        changes[column] = np.abs(classifier.forward(batch._replace(rows=rows)).logits - logits).mean()
    importance = changes / max(changes.sum(), 1e-12)
    classifier.save(directory)
    write_json(directory / "importance.json", {"names": INPUT_NAMES, "importance": importance})


def _subsample_windows(parts: Sequence[Examples], count: int) -> WindowBatch:
    """Return up to `count` evenly spaced windows of each part."""
    indices = [np.unique(np.linspace(0, len(part.labels) - 1, count).astype(int)) for part in parts]
    return Examples.concatenate(list(map(Examples.select_windows, parts, indices, strict=True))).batch


def optimise_weights(
    initial: Classifier, mixture: Mixture, settings: OptimiserSettings, rng: np.random.Generator
) -> Classifier:
    """Return the classifier after `settings.batches` steps of AdamW on the weighted cross-entropy."""
    network = Network(*(weights.copy() for weights in initial.network))
    means = [np.zeros_like(weights) for weights in network]
    squares = [np.zeros_like(weights) for weights in network]
    noise = settings.input_noise * rng.standard_normal((_NOISE_ROWS, len(initial.centre)), np.float32)
    for step, examples in enumerate(_draw_batches(mixture, settings.batches, rng), 1):
        rows, counts = batch = initial.standardise_inputs(examples.batch)
        rows += noise[rng.integers(len(noise) - len(rows)) :][: len(rows)]  # independent for each channel
        rows += np.repeat(noise[rng.integers(len(noise), size=len(counts))], counts, axis=0)  # and shared
        activations = network.forward(batch)
        predicted, labels = sigmoid(activations.logits), examples.labels.astype(np.float32)
        grad_logits = (labels * (predicted - 1) + BACKGROUND_WEIGHT * (1 - labels) * predicted) / _BATCH_SIZE
        gradients = network.backward(batch, activations, grad_logits)
        progress = step / (settings.batches + 1)
        learning_rate = settings.learning_rate * min(progress / _WARMUP_FRACTION, 1 - progress)
        for weights, grad, mean, square in zip(network, gradients, means, squares, strict=True):
            mean += (1 - _BETA1) * (grad + 1e-20 - mean)  # the small terms avoid slow subnormal numbers
            square += (1 - _BETA2) * (np.square(np.abs(grad) + 1e-10) - square)
            weights *= 1 - learning_rate * settings.weight_decay
            weights -= learning_rate * mean / (np.sqrt(square / (1 - _BETA2**step)) + 1e-8)
    return initial._replace(network=network)


def _draw_batches(mixture: Mixture, count: int, rng: np.random.Generator) -> Iterator[Examples]:
    parts = [(examples, examples.batch.first_rows) for examples, _ in mixture if len(examples.labels)]
    fractions = np.array([fraction for examples, fraction in mixture if len(examples.labels)])
    for sizes in rng.multinomial(_BATCH_SIZE, fractions / fractions.sum(), count):
        drawn = [
            examples.select_windows(rng.integers(len(first_rows), size=size), first_rows)
            for (examples, first_rows), size in zip(parts, sizes, strict=True)
        ]
        yield Examples.concatenate(drawn)


class TopKBuffer:
    """Keeps the `capacity` examples with the highest keys, in bounded memory."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._min_key = -np.inf
        self._keys = [np.empty(0)]
        empty_batch = WindowBatch(np.empty((0, len(INPUT_NAMES)), np.float32), np.empty(0, int))
        self._parts = [Examples(empty_batch, np.empty(0, bool))]
        self._size = 0

    def add_examples(self, examples: Examples, indices: np.ndarray, keys: np.ndarray) -> None:
        """Add the windows of `examples` at `indices`, with one key each."""
        selected_mask = keys > self._min_key
        if selected_mask.any():
            self._parts.append(examples.select_windows(indices[selected_mask]))
            self._keys.append(keys[selected_mask])
            self._size += int(selected_mask.sum())
        if self._size > 1.5 * self._capacity:
            self.truncate(self._capacity)
            self._min_key = self._keys[0].min()

    def truncate(self, count: int) -> Examples:
        """Keep and return the `count` examples with the highest keys."""
        keys = np.concatenate(self._keys)
        indices = np.argsort(-keys, kind="stable")[: min(count, self._capacity)]
        self._parts = [Examples.concatenate(self._parts).select_windows(indices)]
        self._keys = [keys[indices]]
        self._size = len(indices)
        return self._parts[0]


def iter_network_inputs(
    classifier: Classifier, source: clips.RecordingSource
) -> Iterator[tuple[WindowBatch, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the inputs, logits, start times and end times of each span's analysed windows.

    Score tables do not hold the inputs, which depend on `classifier` through the flagging of ictal blocks.
    """
    montage = choose_bipolar_montage(source.recording.channels)
    if len(montage) >= 2:
        streaming = StreamingClassifier(classifier, montage)
        for index, span in enumerate(make_spans(source.recording.segments_s, WINDOW_S, HOP_S)):
            prediction = streaming.predict_span(span, source.read_prepared(index))
            analysed = prediction.usable.any(axis=1)
            batch = WindowBatch.from_dense(prediction.inputs, prediction.usable)
            yield batch, prediction.logits[analysed], span.start_s[analysed], span.end_s[analysed]


def _mine_examples(
    classifier: Classifier, sources: Sequence[CachedRecording], rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """Return a random sample of all labelled windows, and the background windows with the highest logits."""
    real, hard = TopKBuffer(_MAX_REAL_WINDOWS), TopKBuffer(_MAX_HARD_NEGATIVES)
    negative_count = 0
    for source in sources:
        background = clips.find_background_intervals(source.recording)
        distant_background = clips.find_background_intervals(source.recording, *SEIZURE_TOLERANCE_S)
        for batch, logits, start_s, end_s in iter_network_inputs(classifier, source):
            examples = Examples(batch, label_windows(start_s, end_s, source.recording.seizures))
            labelled = np.flatnonzero(examples.labels | label_windows(start_s, end_s, background))
            real.add_examples(examples, labelled, rng.random(len(labelled)))
            negatives = np.flatnonzero(label_windows(start_s, end_s, distant_background))
            hardest = negatives[np.argsort(-logits[negatives], kind="stable")[:_MAX_HARD_PER_SPAN]]
            hard.add_examples(examples, hardest, logits[hardest])
            negative_count += len(negatives)
    return real.truncate(_MAX_REAL_WINDOWS), hard.truncate(int(_MAX_HARD_FRACTION * negative_count))
