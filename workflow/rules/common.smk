"""What the rules share.

`job=get_job_file(step, ...)` names a function in `ictaflow.workflow.steps`, and the settings, metadata and labels
that it may read. A change to any of those, or to the step's code, writes a newer job file, which reruns the job.
`RUN_STEP` passes the rule's named inputs to the step, and logs to `logs/OUTPUT.log`. Unnamed inputs only order jobs.
"""

from ictaflow.workflow import snakemake_compat
from ictaflow.workflow.monitor import ProgressMonitor
from ictaflow.workflow.resources import ResourceEstimator, count_local_gpus
from ictaflow.workflow.rule_inputs import JobFiles, RuleInputs
from ictaflow.workflow.session import Session, export_interpreter

session = Session(config, workflow.is_main_process)
snakemake_compat.disable_rerun_triggers()
export_interpreter(BASE / "src", snakemake_compat.uses_conda(workflow))

RESULTS = session.results
THREADS = session.config.threads
ENVIRONMENT = str(BASE / "envs" / "ictaflow.yaml")
RUN_STEP = '"$ICTAFLOW_PYTHON" -P -m ictaflow.workflow.runner --threads {threads} --log {log:q} {params.inputs:q}'


def is_on_cluster():
    """Snakemake knows its executor only after it has read the rules, so this is not a constant."""
    return bool(workflow.non_local_exec) if workflow.is_main_process else session.snapshot.on_cluster


inputs = RuleInputs(session)
job_files = JobFiles(session)
get_job_file = job_files.get_job_file
get_resources = ResourceEstimator(session.plan, session.config, is_on_cluster).get_resources
monitor = ProgressMonitor(session.plan, RESULTS, workflow.resource_settings.cores or 1, "launched" in config)

if workflow.is_main_process:
    logger.addFilter(monitor)
    # On a workstation, one job at a time gets each GPU, unless `--resources local_gpus=N` allows more.
    if "local_gpus" not in workflow.global_resources and (gpu_count := count_local_gpus(session.config.device)):
        workflow.register_resource("local_gpus", gpu_count)


wildcard_constraints:
    corpus="[^/]+",
    person=r"[^/]+(?<!\.csv)",
    preparation="[^/]+",
    experiment="[^/]+",
    fit="[^/]+/(folds/[^/]+|final)",
    test="[^/]+/(folds|tests)/[^/]+",
    model_parent="[^/]+(/folds/[^/]+)?",
