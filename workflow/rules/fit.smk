"""From a fold's training persons to its saved model. No held-out person's data is an input here.

`{fit}` is `EXPERIMENT/folds/FOLD` or `EXPERIMENT/final`.
"""

SPLIT_SETTINGS = [f"split.{key}" for key in type(session.config.split).model_fields if key != "test_persons"]


rule persons:
    """List the training, validation and held-out persons."""
    input:
        job=get_job_file("write_persons", metadata=["split"]),
    output:
        RESULTS / "{fit}/persons.json",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule layout:
    """List the channels that the fit reads, after checking that no two of its persons share a signal."""
    input:
        shards=inputs.make_shards_input("train", "validation", "calibration"),
        job=get_job_file("write_layout", metadata=["layout", "subjects"]),
    output:
        RESULTS / "{fit}/layout.json",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


# One rule for each `FitStage` of the run's detectors, such as `fit`, `vae`, `boosters`, `network` and `out_of_fold`.
for stage in session.plan.stages.values():
    stage_output = RESULTS / "{fit}" / stage.output

    rule:
        name:
            stage.name
        input:
            unpack(inputs.make_stage_inputs(stage)),
            layout=RESULTS / "{fit}/layout.json",
            job=job_files.get_stage_job_file(stage),
        output:
            directory(stage_output) if stage.is_directory else stage_output,
        wildcard_constraints:
            fit=inputs.get_fit_pattern(lambda fit: stage in fit.stages),
        threads: THREADS
        resources:
            **get_resources(runs_detector=stage.allows_gpu, timeout_minutes=stage.timeout_minutes),
        conda:
            ENVIRONMENT
        shell:
            RUN_STEP


rule validate:
    """Score the validation persons. A fit with inner folds runs its detector's out-of-fold stage instead."""
    input:
        layout=RESULTS / "{fit}/layout.json",
        fitted=inputs.get_fitted_files,
        shards=inputs.make_shards_input("calibration"),
        prepared=inputs.make_prepared_input("calibration"),
        job=get_job_file("score_validation", settings=["detector", "precision"], labels=["calibration"]),
    output:
        RESULTS / "{fit}/validation_scores.parquet",
    wildcard_constraints:
        fit=inputs.get_fit_pattern(lambda fit: not fit.metadata["inner_folds"]),
    threads: THREADS
    resources:
        **get_resources(runs_detector=True),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule calibrate:
    """Choose the operating point."""
    input:
        scores=RESULTS / "{fit}/validation_scores.parquet",
        job=get_job_file(
            "calibrate_model",
            settings=["detector", "calibration", "split.little_background_h"],
            metadata=["inner_folds"],
            labels=["calibration"],
        ),
    output:
        RESULTS / "{fit}/operating_point.json",
    resources:
        **get_resources(),
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP


rule model:
    """Save a fold's model, or an experiment's deployable one. A user's files in its directory are kept."""
    input:
        layout=inputs.make_fit_file_input("layout.json"),
        fitted=inputs.get_fitted_files,
        operating_point=inputs.make_fit_file_input("operating_point.json"),
        shards=inputs.make_shards_input("train", "validation", "calibration"),
        job=get_job_file(
            "assemble_model",
            settings=["detector", "seed", "precision", *SPLIT_SETTINGS],
            metadata=["evidence", "deployable"],
            labels=["train", "validation", "calibration"],
        ),
    output:
        update(directory(RESULTS / "{model_parent}/model")),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_STEP
