"""The page's HTML and its embedded JSON, which the served and the portable page share."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from ictaflow.files import encode_utf8, to_jsonable
from ictaflow.io.header import get_clock_start
from ictaflow.preprocessing.signal import BLOCK_S, RATE_HZ, TICK_S
from ictaflow.preprocessing.stay import Stay
from ictaflow.reviewing.chunks import MAX_FREQUENCY_HZ, MONTAGE_NAMES, TILE_S, build_layout
from ictaflow.reviewing.study import OmittedRecording, Study, StudyRecording, get_start_time

GENERATOR_TAG = '<meta name="generator" content="ictaflow">'
# SzCORE's codes, which `check` reads as seizures.
SEIZURE_TYPES = {
    "sz": "no type",
    "sz_foc": "focal",
    "sz_foc_a": "focal, aware",
    "sz_foc_ia": "focal, impaired awareness",
    "sz_foc_f2b": "focal to bilateral tonic-clonic",
    "sz_gen": "generalised",
    "sz_gen_m_tonicclonic": "generalised tonic-clonic",
    "sz_gen_m_tonic": "generalised tonic",
    "sz_gen_m_myoclonic": "generalised myoclonic",
    "sz_gen_m_atonic": "generalised atonic",
    "sz_gen_nm": "absence",
    "sz_uo": "unknown onset",
}
_SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")


def render_page(study: Study, page_data: dict[str, Any], reviewer: str = "") -> bytes:
    """Return the HTML, which embeds `page_data`: the result of `serialize_study`, with the review."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("ictaflow.reviewing"), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {}  # sorted keys would reorder the montages
    html = environment.get_template("review.html").render(
        study=page_data,
        modules=_build_import_map(),
        reviewer=reviewer,
        errors=study.errors,
        models=sorted({recording.output.model_description for recording in study.recordings} - {""}),
        montages=MONTAGE_NAMES,
        seizure_types=SEIZURE_TYPES,
    )
    return encode_utf8(html)


def serialize_study(study: Study) -> dict[str, Any]:
    """Return the JSON values that scripts/study.js reads."""
    layout_keys = list(dict.fromkeys(map(_get_layout_key, study.recordings)))
    page_data = {
        "stays": [_serialize_stay(stay, layout_keys) for stay in study.stays],
        "omitted": [_serialize_labels(recording) | {"cause": recording.cause} for recording in study.omitted],
        "label_problems": study.label_problems,
        "layouts": [build_layout(*key).montages for key in layout_keys],
        "rate_hz": RATE_HZ,
        "tick_s": TICK_S,
        "block_s": BLOCK_S,
        "tile_s": TILE_S,
        "max_frequency_hz": MAX_FREQUENCY_HZ,
    }
    return to_jsonable(page_data)


def _serialize_stay(stay: Stay[StudyRecording], layout_keys: list[tuple]) -> dict[str, Any]:
    recordings: list[dict[str, Any]] = [
        _serialize_recording(recording)
        | {"offset_s": offset_s, "layout_index": layout_keys.index(_get_layout_key(recording))}
        for recording, offset_s in zip(stay.files, stay.offsets_s, strict=True)
    ]
    for event in stay.join_events([recording.output.detections for recording in stay.files]):
        for position, (file_index, detection) in enumerate(event.pieces):
            recordings[file_index]["detections"].append(
                detection._asdict() | {"is_continuation": position > 0}
            )
    return {"duration_s": stay.duration_s, "recordings": recordings}


def _serialize_recording(recording: StudyRecording) -> dict[str, Any]:
    header, output = recording.header, recording.output
    start, curve = get_start_time(header), output.curve
    return _serialize_labels(recording) | {
        "identity": recording.identity,
        "start": start and start.isoformat(),
        "has_date": get_clock_start(header) is not None,
        "duration_s": header.duration_s,
        "segments_s": header.segments_s,
        "is_person_guessed": recording.is_person_guessed,
        "detections": [],
        "peaks": [peak._asdict() for peak in output.peaks],
        "scores": curve and {"step_s": curve.step_s, "levels": base64.b64encode(curve.levels.data).decode()},
        "threshold": output.threshold,
        "is_analysed": output.is_analysed,
        "unanalysed_s": output.unanalysed_s,
        "warnings": output.warnings,
    }


def _serialize_labels(recording: StudyRecording | OmittedRecording) -> dict[str, Any]:
    seizure_rows, other_rows = recording.labels
    return {
        "file": encode_utf8(recording.file).decode(),  # as a table spells a name that is not UTF-8
        "person": encode_utf8(recording.person).decode(),
        "labels": seizure_rows and [row._asdict() for row in seizure_rows],
        "other_rows": [row._asdict() for row in other_rows],
    }


def _get_layout_key(recording: StudyRecording) -> tuple[tuple[str, ...], bool]:
    return recording.header.channel_names, recording.header.ecg is not None


def _build_import_map() -> dict[str, str]:
    """Return each script as a data URL, since a page opened from disk may not import files."""
    modules = {}
    for path in sorted(_SCRIPT_DIRECTORY.rglob("*.js")):
        name = path.relative_to(_SCRIPT_DIRECTORY).with_suffix("").as_posix()
        source = path.read_bytes() + f"//# sourceURL={name}.js".encode()
        modules[f"#{name}"] = "data:text/javascript;charset=utf-8;base64," + base64.b64encode(source).decode()
    return modules
