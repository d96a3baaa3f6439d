"""From a recording's samples to windows at 256 Hz, and from consecutive files to one stay."""
