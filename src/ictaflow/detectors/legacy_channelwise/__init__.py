"""`channelwise` as saved in model formats 1 to 3. It scores with those models, and cannot be trained."""
