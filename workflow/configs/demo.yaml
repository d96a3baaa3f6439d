# `make demo`: three detectors on the same two folds of a simulated cohort, with small models for a laptop.
# Seizures are sparse enough that an alarm that is always on has a low event F1.
simulation: {persons: 12, recordings: 1, minutes: 20, seizures_per_hour: 3, faint_share: 0.1}
split: {kind: k-fold, folds: 2, inner_folds: 2}
vae_trees:
  vae: {epochs: 3, max_windows: 600, filters: [16, 32, 32, 64]}
  refinement: {keep: 60, selector_trees: 30}
  boosters: {names: [lightgbm], trees: 100}
cnn:
  hidden: 32
  training: {epochs: 5, max_windows: 1500, batch_size: 32}
channelwise:
  scenes: 500
  descent: {batches: 1000}
# The default specificity of 0.95 would put 3 minutes of each hour in alarm.
calibration: {specificity: 0.998, smoothing_s: [14], min_run_s: [10]}
