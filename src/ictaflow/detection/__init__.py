"""`detect`: a saved model applied to files and directories, and what it writes."""
