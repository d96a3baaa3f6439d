"""A saved model on labelled recordings: its metrics, a new threshold, and a copy for one patient."""
