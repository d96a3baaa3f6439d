"""The default detector from EDF files to a final model, on a corpus with CHB-MIT's share of seizures."""

import shutil

from benchmarks.harness import print_header, print_row
from ictaflow.datasets import simulation
from ictaflow.datasets.settings import SimulationSettings

PERSON_COUNT = 23
_SEIZURE_INTERVAL_H = 4  # at the simulated 42 s each, 0.3% of the time


def write_long_cohort(workspace, hour_count):
    """Return a labelled directory of `hour_count` hour-long files: symlinks to two files for each person."""
    directory = workspace.directory / f"cohort-{hour_count}h"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    recordings = []
    for index in range(hour_count):
        repeat_index, person_index = divmod(index, PERSON_COUNT)
        seizure_count = int((person_index + repeat_index) % _SEIZURE_INTERVAL_H == 0)
        settings = SimulationSettings(
            persons=PERSON_COUNT, recordings=1, minutes=60, seizures_per_hour=seizure_count
        )
        recording = simulation.plan_simulated_corpus(settings, directory).recordings[person_index]
        source_path = workspace.directory / f"edf/{recording.person}-{seizure_count}.edf"
        if not source_path.exists():
            simulation.write_recording(source_path, recording, seed=0)
        recordings.append(recording._replace(name=f"{recording.person}-{repeat_index}.edf"))
        (directory / recordings[-1].name).symlink_to(source_path)
    (directory / "seizures.csv").write_text(simulation.format_seizure_table(recordings))
    return directory


def benchmark_final_model(workspace):
    print_header("`channelwise` from EDF files to a final model", "CPU s", "The highest peak of a job, MB")
    for hour_count in (23, 207):
        name = f"final-{hour_count}h"
        shutil.rmtree(workspace.directory / name, ignore_errors=True)
        config = {"data": str(write_long_cohort(workspace, hour_count)), "cross_validate": False}
        usage = workspace.run_workflow(name, config, "channelwise/model")
        print_row(
            f"{hour_count} hours",
            usage.cpu_s,
            max(peak_mb for _, peak_mb in workspace.read_job_usage(name).values()),
        )
