"""Loads the cohort that a config describes."""

from pathlib import Path

from ictaflow.config import SIMULATED, Config
from ictaflow.datasets import simulation
from ictaflow.datasets.cohort import Cohort, read_cohort
from ictaflow.errors import UserError

SIMULATED_DIRECTORY = "data/simulated"


def load_configured_cohort(config: Config) -> Cohort:
    root = (Path(config.results) / SIMULATED_DIRECTORY).absolute()
    training = [
        simulation.plan_simulated_corpus(config.simulation, root) if data == SIMULATED else Path(data)
        for data in config.data
    ]
    test = [Path(data) for data in config.test]
    return read_cohort(training, test, config.persons, config.selection, config.labels)


def load_validated_cohort(config: Config) -> Cohort:
    """Return the cohort, or raise UserError with all the problems of its data."""
    cohort = load_configured_cohort(config)
    if cohort.problems:
        raise UserError("\n".join(cohort.problems))
    return cohort
