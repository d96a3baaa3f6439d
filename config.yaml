# Every setting, at its default. `snakemake` reads this file; `ictaflow run --config FILE` reads yours, which
# needs only the keys that it changes. docs/methods.md says which values are the papers' and which are ours.

data: [simulated]        # directories to pool; `simulated` is the cohort described under `simulation`
test: []                 # directories used only for testing the final model
results: results         # `ictaflow run` uses --out instead
detectors: [channelwise, vae-trees, cnn-merged]  # also cnn-lstm, cnn-gru, cnn-ft. `ictaflow run`: channelwise
cross_validate: true     # --final-only turns this off
final_model: true        # the deployable model, fitted without a held-out test set

# Named experiments run instead of `detectors`. Each may change the keys from `seed` to `channelwise` below,
# and a grid expands into an experiment for every combination:
#   experiments:
#     merged:
#       detector: cnn-merged
#       split: {kind: k-fold}
#       grid: {seed: [0, 1, 2], cnn.training.learning_rate: [0.001, 0.0003]}
experiments: {}

device: auto             # auto, cpu or cuda
threads: 1               # for each fitting job. Results are reproducible only at the same count
mlflow: false            # log every fit to RESULTS/mlflow/mlflow.db; needs the mlflow extra

cluster:                 # used with --profile workflow/profiles/slurm; null is the site's default
  account: null
  partition: null
  gpu_partition: null
  gpus: true             # false at a site without GPUs

persons:
  same_id: ask           # one id in two corpora: ask (stop), one-person or strangers
  aliases: {}            # ids that denote the same person, such as {ward-b/p7: ward-a/p3}

selection:
  min_age_years: null    # excludes younger persons and those of unknown age
  min_duration_s: 0
  full_corpora: []       # your corpora whose results are labelled full-corpus instead of excerpt

labels:                  # additional annotation texts, besides those listed in docs/data.md
  seizure: []
  onset: []
  end: []
  not_seizure: []
  encoding: null         # of annotations that are not UTF-8, such as cp1251, gbk or shift_jis

simulation:
  persons: 7             # the third is seizure-free
  recordings: 2          # for each person
  minutes: 6             # of each recording
  seizures_per_hour: 15
  faint_share: 0.35      # fraction of seizures with an amplitude barely above the background
  rate_hz: 256
  seed: 0

seed: 0                  # for fitting; split.seed is separate
precision: auto          # auto is bfloat16 on a CPU that has it; or float32

split:
  # auto: the corpus's official split; else k-fold, or for vae-trees leave-one-out up to 30 persons.
  # holdout is only the first of the k folds. fixed uses the lists below.
  kind: auto
  folds: 5
  seed: 0
  validation_share: 0.2
  little_background_h: 10  # with less validation background, calibrate on out-of-fold scores (not cnn-*);
  inner_folds: 4           # if those also have less background, the objective is specificity
  test_persons: []
  validation_persons: []

calibration:             # null is the detector's default
  objective: null        # window-f1, event-f1, event-budget or specificity
  smoothing_s: null      # candidate smoothing lengths
  min_run_s: null
  hold: null             # hysteresis: the alarm ends when odds(score) < odds(threshold) / hold
  join_s: null           # an alarm continues across unanalysed time of up to this length
  false_alarm_caps_per_h: [2, 5, 10, 20]  # window-f1 uses the first cap that permits min_sensitivity
  min_sensitivity: 0.5
  guardrail_per_h: 10    # window-f1: maximum false alarms on seizure-free stays and persons
  guard_recordings: true # false: on seizure-free persons only
  false_events_per_day: null  # the budget of event-budget: 2 for channelwise, otherwise 12
  tail_logit: null       # logit increase that reduces false events by a factor of e: 0.7 for channelwise
  background_in_alarm: 0.03  # event-budget: maximum fraction of background in alarm
  specificity: 0.95      # the target of the objective specificity, and the minimum for event-f1

options: {}              # the settings of a custom detector

vae_trees:
  windows:
    window_s: 5
    hop_s: 2.5
    layout: standard     # standard bipolar pairs, derived; or by-name, as recorded
  descriptors:
    bands_hz: [[delta, 0.5, 4], [theta, 4, 8], [alpha, 8, 13], [beta, 13, 30], [gamma, 30, 70]]
    mains_hz: [50, 60]   # excluded from every band
  vae:
    epochs: 20
    patience: 4          # epochs without a better validation loss; null never stops early
    batch_size: 64
    learning_rate: 0.001
    weight_decay: 0.00001
    plateau_patience: null  # epochs without improvement before the learning rate is divided by 10
    latent: 96
    filters: [32, 64, 128, 256]
    dropout: 0.1
    beta: 1
    reconstruction_weight: 2000  # of the mean squared error, against the summed KL divergence
    max_windows: 8000    # interictal windows, sampled evenly across persons
    margin_s: 0          # around seizures, not counted as interictal
    input_limit: 20      # input is clipped at this many typical deviations; null disables clipping
  encode: halves         # halves: each half-window once, for both windows that share it; or windows
  sampling:
    background_ratio: 20
    background_run: 4    # consecutive windows drawn together
    max_background_windows: 200000
  refinement:
    use: both            # both, descriptors or vae
    unexplained: true    # add features: each channel's reconstruction error divided by its power
    clip_quantile: 0.001
    keep: 160
    selector_trees: 100
  boosters:
    names: [lightgbm, catboost, xgboost]
    trees: 200
    learning_rate: 0.05
    depth: 5
    feature_share: 0.3
    max_seizure_weight: 10

cnn:
  montage: auto          # average, bipolar or wearable; auto is average unless the data is wearable
  preprocessing:
    window_s: 2
    notches_hz: [50, 60]
    notch_q: 30
    highpass_hz: 1
    lowpass_hz: 25
    slopes: doubled      # forward-backward filtering gives 12 and 48 dB an octave; stated is the paper's 6 and 24
  plausible_uv: [0.01, 5000]  # valid range of a window's standard deviation
  clip: 0.5
  hidden: 128
  conv_dropout: 0.3
  head_dropout: 0.4
  training:
    epochs: 30
    patience: 6
    batch_size: 64
    learning_rate: 0.001
    weight_decay: 0.01
    plateau_patience: 3
    seizure_weight: 10
    overlap_s: 0.5
    flip: true
    annotated_only: false  # true: train and validate only on time that TUSZ labels
    max_windows: 20000   # per epoch; null is all
    robust_epochs: 3
    robust_penalty: 0.5

channelwise:
  scenes: 4500           # augmented training samples, each with six segments of 28 s
  staging:               # augmentation probabilities, per sample unless stated
    patients: 0.55       # the subject has seizures
    few_channels: 0.25   # the montage is reduced to a few channels
    dispositions: 0.5    # the background is randomly filtered to simulate another subject
    lasting: 0.2         # an artefact or state persists throughout the sample
    no_baseline: 0.2     # there is no baseline history
    seizure_baseline: 0.13  # the baseline is computed from seizures
    own_seizures: 0.4    # per segment, tried in this order: a seizure of the same subject,
    borrowed_seizures: 0.2    # a seizure of another subject,
    simulated_seizures: 0.25  # a simulated seizure
    focal: 0.3           # per real seizure: its amplitude decays with the distance from one channel
    borrowed_background: 0.25  # per segment without a seizure: another subject's background,
    artefacts: 0.48      # a simulated artefact,
    states: 0.22         # a simulated state, such as sleep
  width: 96              # of the network's first layer
  descent:               # the optimiser
    batches: 8000
    learning_rate: 0.006
    weight_decay: 0.1
    input_noise: 0.2     # in standard deviations
  real_share: 0.2        # fraction of a batch: recorded windows without augmentation
  hard_share: 0.1        # fraction of a batch: hard negatives, the highest-scoring background windows
  prior: 0.1             # the prior probability of seizure that a window's score assumes
