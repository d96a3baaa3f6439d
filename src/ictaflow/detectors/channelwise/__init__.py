"""`channelwise`: the default detector, for any montage."""
