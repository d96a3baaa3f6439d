"""Reads the signals once, for all folds and experiments."""


rule simulate:
    """Write one simulated person as EDF files."""
    input:
        job=get_job_file("simulate_person", settings=["simulation.seed", "simulation.faint_share"], labels=["person"]),
    output:
        directory(RESULTS / "data/simulated/{person}"),
    resources:
        **get_resources(),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule simulated_labels:
    """Write the label table that makes the simulated cohort an ordinary data directory."""
    input:
        job=get_job_file("write_simulated_labels", metadata=["seizure_table"]),
    output:
        RESULTS / "data/simulated/seizures.csv",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule shard:
    """Store one person's recordings at 256 Hz. Their signatures in the job file decide when it reruns."""
    input:
        ancient(inputs.get_recording_paths),
        inputs.get_simulated_directory,
        job=get_job_file("build_shard", metadata=["file_signatures"]),
    output:
        RESULTS / "data/shards/{corpus}/{person}.parquet",
    resources:
        **get_resources(),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule prepare:
    """Compute one person's input to a detector, which depends on no fold."""
    input:
        shard=RESULTS / "data/shards/{corpus}/{person}.parquet",
        job=get_job_file("prepare_input", metadata=["detector"]),
    output:
        RESULTS / "data/prepared/{preparation}/{corpus}/{person}.parquet",
    resources:
        **get_resources(),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule audit:
    """Collect the notes on signal quality, and check that no two persons share a signal."""
    input:
        shards=inputs.make_shards_input("all"),
        job=get_job_file("audit_shards", metadata=["audit"]),
    output:
        RESULTS / "data/audit.json",
    priority: 1
    resources:
        **get_resources(),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP
