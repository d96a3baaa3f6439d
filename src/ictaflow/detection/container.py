"""The entry point of a SzCORE container: reads /data/$INPUT and writes /output/$OUTPUT."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ictaflow.errors import UserError, format_error
from ictaflow.files import write_text
from ictaflow.inference.coverage import check_required_channels
from ictaflow.inference.events import Event
from ictaflow.inference.manifest import BUILTIN
from ictaflow.inference.model import Model, ModelSpec
from ictaflow.io.header import Header
from ictaflow.io.reader import read_header
from ictaflow.io.szcore import format_events_file

MOUNTED_MODEL = Path("/model")


def main(arguments: Sequence[str] | None = None) -> None:
    """MODEL, DATA_DIR and OUTPUT_DIR replace /model, /data and /output. Without a model, `builtin` is used."""
    parser = argparse.ArgumentParser(prog="ictaflow-szcore", description=__doc__)
    parser.add_argument("--detector", metavar="MODULE:NAME", help="the custom detector that made the model")
    detector = parser.parse_args(arguments).detector
    try:
        if not os.environ.get("INPUT") or not os.environ.get("OUTPUT"):
            raise UserError("set INPUT to an EDF file below /data, and OUTPUT to a TSV file below /output")
        data = Path(os.environ.get("DATA_DIR", "/data"))
        output = Path(os.environ.get("OUTPUT_DIR", "/output")) / os.environ["OUTPUT"]
        header = read_header(data / os.environ["INPUT"])
        is_mounted = MOUNTED_MODEL.is_dir() and any(MOUNTED_MODEL.iterdir())
        model = ModelSpec(
            os.environ.get("MODEL") or (MOUNTED_MODEL if is_mounted else BUILTIN), detector=detector
        ).load()
        text = format_events_file(_detect_events(model, header), header.duration_s, header.start)
        if output.exists() and output.read_bytes() != text.encode():
            raise UserError(f"{output}: exists with other content, so it is kept")
        write_text(output, text)
    except (UserError, OSError) as error:
        sys.exit(f"error: {format_error(error)}")


def _detect_events(model: Model, header: Header) -> list[Event]:
    """Return the events. SzCORE demands a row for every recording, so one that cannot be analysed has none."""
    check_required_channels(model.layout, header)
    try:
        return model.detect(header).events
    except UserError as error:
        print(f"warning: {error}; the bckg row that SzCORE demands says nothing about it", file=sys.stderr)
        return []
