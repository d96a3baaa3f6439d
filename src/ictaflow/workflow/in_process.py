"""`ictaflow fit`: fits a final model in this process, without Snakemake and with a temporary cache."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from ictaflow.config import Config, expand_experiments, make_detector
from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.shards import (
    CachedRecording,
    check_no_shared_signals,
    open_cached_recordings,
    write_prepared,
    write_shard,
)
from ictaflow.detectors.base import Detector
from ictaflow.errors import UserError
from ictaflow.fitting import FitConfig, fit_model
from ictaflow.inference.manifest import check_model_directory_unused
from ictaflow.training.settings import Hardware
from ictaflow.workflow.cohort import load_validated_cohort


def fit_in_process(config: Config, model_directory: Path) -> None:
    experiment, *others = expand_experiments(config)
    if others:
        raise UserError(
            f"fit makes one model, but the config names {len(others) + 1}; name one detector, or use run"
        )
    check_model_directory_unused(model_directory)
    settings = experiment.settings
    detector = make_detector(settings)
    corpora = load_validated_cohort(config).training
    fit_config = FitConfig(settings.seed, settings.precision, settings.split, settings.calibration)
    model_directory.parent.mkdir(parents=True, exist_ok=True)
    hardware = Hardware(config.device, settings.precision, config.threads)
    evidence = {corpus.name: corpus.evidence for corpus in corpora}
    with (
        threadpool_limits(hardware.threads, "blas"),  # as in a job: rounding depends on the thread count
        tempfile.TemporaryDirectory(dir=model_directory.parent, prefix=".") as cache_directory,
    ):
        sources = cache_sources(corpora, detector, Path(cache_directory))
        fit_model(model_directory, detector, sources, evidence, fit_config, hardware)


def cache_sources(corpora: Sequence[Corpus], detector: Detector, directory: Path) -> list[CachedRecording]:
    """Write each subject's shard and prepared input below `directory`, and return the recordings that read them."""
    sources = []
    shards = []
    for corpus in corpora:
        recordings_by_subject = defaultdict(list)
        for recording in corpus.recordings:
            recordings_by_subject[recording.subject].append(recording)
        for subject, recordings in recordings_by_subject.items():
            shard, prepared = (directory / kind / f"{subject}.parquet" for kind in ("shards", "prepared"))
            for path in (shard, prepared):
                path.parent.mkdir(parents=True, exist_ok=True)
            paths = {recording.name: corpus.root / recording.name for recording in recordings}
            write_shard(shard, paths, {recording.name: recording.segments_s for recording in recordings})
            write_prepared(prepared, shard, detector.window_s, detector.hop_s, detector.prepare)
            sources += open_cached_recordings(recordings, shard, prepared)
            shards.append(shard)
    check_no_shared_signals(shards, {corpus.name: str(corpus.root) for corpus in corpora})
    return sources
