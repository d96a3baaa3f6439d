# The behind-the-ear paper's protocol on TUSZ 2.0.3: its six models, and three seeds of the merged one.
#   ictaflow run /data/tusz/edf --out tusz --config workflow/configs/tusz.yaml -- --profile slurm
final_model: false
selection: {min_age_years: 18, min_duration_s: 3}
split: {kind: official}
cnn:
  montage: average
  preprocessing: {notches_hz: [60], slopes: stated}
  training:
    epochs: 1000
    patience: null
    plateau_patience: 50
    batch_size: 256
    annotated_only: true
    max_windows: null
experiments:
  cnn-merged: {detector: cnn-merged, grid: {seed: [0, 1, 2]}}
  cnn-ft: {detector: cnn-ft}
  cnn-lstm: {detector: cnn-lstm, grid: {cnn.montage: [average, bipolar]}}
  cnn-gru: {detector: cnn-gru, grid: {cnn.montage: [average, bipolar]}}
