"""Renders the report's contents as one self-contained HTML file."""

import base64
import hashlib
import json
from pathlib import Path

import jinja2

# Points each figure's link at the embedded image, so that it works in a copy of the page without its directory.
_SCRIPT = """
for (const figure of document.querySelectorAll("figure")) {
  figure.querySelector("a").href = figure.querySelector("img").src;
}
"""


def render_report(directory: Path) -> str:
    """Return the HTML for the files that `write_contents` wrote to `directory`. Save it beside `directory`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ictaflow.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["read_base64"] = lambda name: _encode_base64((directory / name).read_bytes())
    contents = json.loads((directory / "contents.json").read_text(encoding="utf-8"))
    script_digest = _encode_base64(hashlib.sha256(_SCRIPT.encode()).digest())
    template = environment.get_template("report.html")
    return template.render(contents, directory=directory.name, script=_SCRIPT, script_digest=script_digest)


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
