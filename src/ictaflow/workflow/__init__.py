"""The Python side of the Snakemake workflow: the fold plan, job files, steps and the launcher."""
