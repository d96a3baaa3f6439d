"""The report's inputs for one experiment: its results, manifests and feature importances."""

from pathlib import Path
from typing import NamedTuple

from ictaflow.files import read_json
from ictaflow.inference.manifest import read_manifest
from ictaflow.metrics.summary import ExperimentResults, MetricsRow

FINAL_FOLD = "final"  # the fold name of the deployable model
_IMPORTANCE_FILES = ("selection.json", "importance.json")


class ExperimentReport(NamedTuple):
    results: ExperimentResults
    seed_group: str  # the name shared by the experiments that differ only in their seed
    manifests: dict[str, MetricsRow]  # by fold name
    feature_importances: list[dict[str, float]]  # one for each fit that provides them
    tables_directory: str = (
        ""  # the directory of `write_tables`, relative to the page; by default <name>/tables
    )
    cautions: tuple[str, ...] = ()  # shown in the summary section

    @property
    def name(self) -> str:
        return self.results.name

    @property
    def training_evidence(self) -> str:
        corpora = [corpus for manifest in self.manifests.values() for corpus in manifest["trained_on"]]
        return "+".join(sorted({corpus["evidence"] for corpus in corpora}))

    @property
    def test_evidence(self) -> str:
        return "+".join(sorted(set(self.results.corpora.values())))


def read_experiment(results_directory: Path, entry: MetricsRow) -> ExperimentReport:
    """Return the experiment of a job's `entry`, whose paths are relative to `results_directory`."""
    model_directories = {
        FINAL_FOLD if path.parent == Path(entry["name"]) else path.parent.name: results_directory / path
        for path in map(Path, entry["models"])
    }
    return ExperimentReport(
        ExperimentResults(entry["name"], [read_json(results_directory / path) for path in entry["metrics"]]),
        entry["repeats"],
        {fold: read_manifest(directory) for fold, directory in model_directories.items()},
        [
            shares
            for directory in model_directories.values()
            for shares in read_feature_importances(directory)
        ],
    )


def read_feature_importances(model_directory: Path) -> list[dict[str, float]]:
    """Return the share of importance by feature name, for each importance file of a model."""
    paths = [path for path in sorted(model_directory.rglob("*.json")) if path.name in _IMPORTANCE_FILES]
    return [
        dict(zip(content["names"], content["importance"], strict=True))
        for content in map(read_json, paths)
        if isinstance(content, dict) and {"names", "importance"} <= content.keys()
    ]
