"""The sensitivity and false-event rate of `channelwise` on real EEG."""
