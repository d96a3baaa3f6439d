"""The page on which clinicians review detections, served or portable."""
