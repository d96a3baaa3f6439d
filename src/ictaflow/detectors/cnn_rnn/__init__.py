"""`cnn-lstm`, `cnn-gru`, `cnn-ft` and `cnn-merged`: the second paper's networks, on behind-the-ear electrodes."""
