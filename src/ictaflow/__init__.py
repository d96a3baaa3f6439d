"""Patient-independent seizure detection in long-term EEG. Research software, not a medical device."""

from ictaflow.api import (
    adapt,
    calibrate,
    check,
    detect,
    download,
    evaluate,
    export_onnx,
    fit,
    load_model,
    review,
    run,
    score,
    serve_review,
)
from ictaflow.errors import UserError

__all__ = [
    "UserError",
    "adapt",
    "calibrate",
    "check",
    "detect",
    "download",
    "evaluate",
    "export_onnx",
    "fit",
    "load_model",
    "review",
    "run",
    "score",
    "serve_review",
]
