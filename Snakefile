"""ictaflow: from EEG files to cross-validated detectors, saved models and a report."""

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
BASE = Path(workflow.basedir)

# In a checkout, this process and its jobs run the checkout's code.
if (BASE / "src").is_dir():
    sys.path.insert(0, str(BASE / "src"))

# `ictaflow run` passes a complete config, and cluster jobs read the run's snapshot.
if workflow.is_main_process and not config.get("launched"):

    configfile: BASE / "config.yaml"


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/fit.smk"
include: "workflow/rules/evaluate.smk"


snakemake_compat.configure_step_rules(workflow, RESULTS)


rule all:
    default_target: True
    input:
        RESULTS / "report.html",
        [RESULTS / "mlflow/runs.json"] if session.config.mlflow else [],
        inputs.get_targets,


onstart:
    session.start_run(is_on_cluster())
    monitor.start()


onsuccess:
    session.remove_partial_outputs()
