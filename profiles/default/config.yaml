# Snakemake applies this to every run of the workflow.
max-checksum-file-size: 0    # checksums would be a second staleness criterion, stored per working directory
rerun-incomplete: true       # outputs are written atomically, so rerunning after a crash is always safe
nolock: true                 # the run locks its results itself, with a lock that a crash releases
scheduler: greedy            # the default scheduler starts an ILP solver in every scheduling round
