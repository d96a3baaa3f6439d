# The first paper as written, on CHB-MIT. docs/methods.md lists how our defaults differ.
#   ictaflow run /data/chbmit --out chbmit --config workflow/configs/chbmit.yaml -- --profile slurm
# Its figures are in vae-trees/tables/table*.tsv, as means over cases, with AUROC of the unsmoothed probabilities.
detectors: [vae-trees]
final_model: false
split:
  kind: one-out
  little_background_h: 0      # always the hourly caps, on validation persons
calibration:
  objective: window-f1
  min_sensitivity: 0          # no floor
  guard_recordings: false     # the guardrail covers seizure-free persons only
vae_trees:
  windows: {layout: by-name}  # no re-referencing
  descriptors: {mains_hz: []}
  vae:
    reconstruction_weight: 1  # mean squared error + beta * KL
    input_limit: null
  encode: windows
  sampling: {background_run: 1}
  refinement: {unexplained: false}
