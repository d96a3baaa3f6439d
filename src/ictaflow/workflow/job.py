"""What a step receives: the settings, labels and inputs that its rule declares, and a temporary output path."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ictaflow.datasets.recording import Recording
from ictaflow.files import hash_json, read_json
from ictaflow.workflow.state import RunSnapshot

if TYPE_CHECKING:  # imported on use, since numpy and pydantic take longer to load than many jobs run
    from ictaflow.channels.montage import Layout
    from ictaflow.datasets.shards import CachedRecording
    from ictaflow.detectors.base import Detector, TrainingSet
    from ictaflow.training.settings import Hardware


class Job:
    output: Path  # temporary; it is renamed to `destination` when the step returns

    def __init__(
        self, snapshot: RunSnapshot, file: Path, inputs: Mapping[str, list[Path]], threads: int
    ) -> None:
        content = read_json(file)
        self.snapshot = snapshot
        self.job_file_path = file
        self.inputs = inputs
        self.threads = threads
        self.step: str = content["step"]
        self.code: dict[str, Any] = content["code"]
        self.settings: dict[str, Any] = content["settings"]
        self.metadata: dict[str, Any] = content["metadata"]
        self._subjects_by_role: dict[str, dict[str, str]] = content["labels"]
        self._subjects = list(dict.fromkeys(chain.from_iterable(self._subjects_by_role.values())))
        self.destination: Path = snapshot.results / content["output"]
        self.directory = self.destination.parent

    def get_input(self, name: str) -> Path:
        (path,) = self.inputs[name]
        return path

    def get_settings_section(self, name: str) -> dict[str, Any]:
        """Return the declared settings of one section of the config, by their keys within it."""
        prefix = f"{name}."
        return {
            key.removeprefix(prefix): value for key, value in self.settings.items() if key.startswith(prefix)
        }

    def read_layout(self) -> Layout:
        from ictaflow.channels.montage import Layout

        return Layout.from_json(read_json(self.get_input("layout")))

    def create_detector(self) -> Detector:
        from ictaflow.detectors.registry import import_detector_class

        spec = (self.settings | self.metadata)["detector"]
        detector_class = import_detector_class(spec["name"])
        return detector_class(detector_class.Settings(**spec["settings"]), spec["name"])

    def get_hardware(self) -> Hardware:
        from ictaflow.training.settings import Hardware

        device = self.snapshot.config["device"]
        if device == "auto" and self.snapshot.on_cluster and self.snapshot.config["cluster"]["gpus"]:
            device = "cuda"  # a job that was allocated a GPU must fail rather than fall back to the CPU
        return Hardware(device, self.settings.get("precision", "auto"), self.threads)

    def get_recordings(self) -> list[Recording]:
        return list(chain.from_iterable(map(self.snapshot.get_recordings, self._subjects)))

    def iter_cached_recordings(self) -> Iterator[CachedRecording]:
        """Return all declared subjects' recordings. A shard is opened only when the iterator reaches it."""
        return chain.from_iterable(map(self._open_subject, self._subjects))

    def open_readable_recordings(self, role: str) -> list[CachedRecording]:
        """Return the role's recordings that have the layout's channels; none if the rule does not declare the role."""
        layout = self.read_layout()
        sources = chain.from_iterable(map(self._open_subject, self._subjects_by_role.get(role, ())))
        return [source for source in sources if layout.can_read(source.recording.channels)]

    def open_training_set(self) -> TrainingSet:
        from ictaflow.detectors.base import TrainingSet
        from ictaflow.training.settings import Checkpoint

        # The checkpoint is not a declared output, since Snakemake deletes those when a job restarts.
        checkpoint = self.directory / f"{self.destination.stem}.resume.pt"
        input_times = sorted((str(path), path.stat().st_mtime_ns) for path in chain(*self.inputs.values()))
        return TrainingSet(
            train=self.open_readable_recordings("train"),
            validation=self.open_readable_recordings("validation"),
            inner_folds=self.metadata["inner_folds"],
            layout=self.read_layout(),
            seed=self.settings["seed"],
            hardware=self.get_hardware(),
            scratch_directory=self.directory,
            resume=Checkpoint(checkpoint, hash_json([self.job_file_path.name, input_times])),
        )

    def _open_subject(self, subject: str) -> list[CachedRecording]:
        """Return a subject's recordings, with their shard and, if the rule declares it, their prepared input."""
        from ictaflow.datasets.shards import open_cached_recordings

        def find_input(name: str) -> Path | None:
            return next((path for path in self.inputs.get(name, ()) if path.parts[-2:] == suffix), None)

        suffix = Path(f"{subject}.parquet").parts
        shard, prepared = find_input("shards"), find_input("prepared")
        assert shard
        return open_cached_recordings(self.snapshot.get_recordings(subject), shard, prepared)
