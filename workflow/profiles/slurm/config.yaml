# The account, the partitions and whether there are GPUs are set under `cluster` in the run's config.
executor: slurm
jobs: 100
local-cores: 2
keep-going: true
retries: 2                      # each with more memory and time, and from the last finished epoch
latency-wait: 60
slurm-status-command: squeue    # works with or without slurmdbd
slurm-init-seconds-before-status-checks: 10
groups:                         # a person's small jobs, four persons at a time
  shard: reading
  prepare: reading
group-components:
  reading: 4
