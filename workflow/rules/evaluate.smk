"""From saved models and held-out persons to metrics, tables and the report.

`{test}` is `EXPERIMENT/folds/FOLD` or `EXPERIMENT/tests/CORPUS`.
"""


rule score:
    """Score the held-out persons."""
    input:
        model=inputs.get_tested_model,
        shards=inputs.make_shards_input("test"),
        prepared=inputs.make_prepared_input("test"),
        job=get_job_file("score_test", settings=["detector", "precision"], labels=["test"]),
    output:
        RESULTS / "{test}/scores.parquet",
    threads: THREADS
    resources:
        **get_resources(runs_detector=True),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule metrics:
    """Compute window and event metrics, after the audit has found no shared signal."""
    input:
        RESULTS / "data/audit.json",
        inputs.get_persons_file,
        model=inputs.get_tested_model,
        scores=RESULTS / "{test}/scores.parquet",
        shards=inputs.make_shards_input("test"),
        job=get_job_file("compute_metrics", metadata=["fold", "test_corpus", "evidence"], labels=["test"]),
    output:
        RESULTS / "{test}/metrics.json",
    resources:
        **get_resources(),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule metrics_table:
    """Write a row for each held-out person."""
    input:
        metrics=inputs.get_metrics_paths,
        job=get_job_file("write_metrics_table", metadata=["experiments"]),
    output:
        report(RESULTS / "{experiment}/metrics.tsv", category="Results"),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule tables:
    """Write the summary and the first paper's tables."""
    input:
        metrics=inputs.get_metrics_paths,
        job=get_job_file("write_result_tables", metadata=["experiments"]),
    output:
        update(directory(RESULTS / "{experiment}/tables")),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule report_parts:
    """Compare all experiments, as TSV and SVG files."""
    input:
        inputs.get_metrics_paths,
        inputs.get_model_paths,
        audit=RESULTS / "data/audit.json",
        job=get_job_file("write_report_parts", metadata=["experiments"]),
    output:
        update(directory(RESULTS / "report")),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule report_page:
    """Write the self-contained report."""
    input:
        parts=RESULTS / "report",
        job=get_job_file("write_report_page"),
    output:
        report(RESULTS / "report.html", category="Results"),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule track:
    """Log every fit to the local MLflow store."""
    input:
        inputs.get_metrics_paths,
        inputs.get_model_paths,
        job=get_job_file("track_experiments", metadata=["experiments"]),
    output:
        RESULTS / "mlflow/runs.json",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP
