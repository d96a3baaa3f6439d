"""The configuration of a run, and its expansion into experiments."""

import difflib
import itertools
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from ictaflow.calibration.settings import CalibrationSettings
from ictaflow.datasets.settings import PersonSettings, SelectionSettings, SimulationSettings, SplitSettings
from ictaflow.datasets.vocabulary import LabelSettings
from ictaflow.detectors.base import Detector
from ictaflow.detectors.channelwise.settings import ChannelwiseSettings
from ictaflow.detectors.cnn_rnn.settings import CnnSettings
from ictaflow.detectors.registry import get_import_path, import_detector_class
from ictaflow.detectors.vae_trees.settings import VaeTreesSettings
from ictaflow.errors import UserError
from ictaflow.files import read_text, to_safe_name
from ictaflow.settings import PositiveInt, Precision, Settings

SIMULATED = "simulated"
_MAX_EXPERIMENTS = 1000
RESERVED_NAMES = ("data", "logs", "report", "report.html", "config.json", "mlflow")
_WRAP_IN_LIST = BeforeValidator(
    lambda value: [] if value is None else value if isinstance(value, list) else [value]
)


class ExperimentSettings(Settings):
    """The settings that each experiment may override."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    precision: Precision = "auto"
    split: SplitSettings = SplitSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    vae_trees: VaeTreesSettings = VaeTreesSettings()
    cnn: CnnSettings = CnnSettings()
    channelwise: ChannelwiseSettings = ChannelwiseSettings()
    options: dict[str, Any] = Field(default_factory=dict)  # the settings of a custom detector


class ExperimentSpec(ExperimentSettings):
    detector: str
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)


class ClusterSettings(Settings):
    account: str | None = None
    partition: str | None = None
    gpu_partition: str | None = None
    gpus: bool = True


class Config(ExperimentSettings):
    data: Annotated[list[str], _WRAP_IN_LIST, Field(min_length=1)] = [SIMULATED]
    test: Annotated[list[str], _WRAP_IN_LIST] = []
    results: str = "results"
    detectors: Annotated[list[str], _WRAP_IN_LIST] = ["channelwise"]
    experiments: dict[str, dict[str, Any]] = Field(default_factory=dict)
    cross_validate: bool = True
    final_model: bool = True
    persons: PersonSettings = PersonSettings()
    selection: SelectionSettings = SelectionSettings()
    labels: LabelSettings = LabelSettings()
    simulation: SimulationSettings = SimulationSettings()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt = 1
    cluster: ClusterSettings = ClusterSettings()
    mlflow: bool = False


class Experiment(NamedTuple):
    name: str
    seed_group: str  # the name shared by experiments that differ only in their seed
    settings: ExperimentSpec


class _LiteralIntegerLoader(yaml.SafeLoader):
    """Loads 010 and 1:30 as strings. YAML 1.1 would parse them as the integers 8 and 90."""

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        return node.value if re.match(r"0\d|.*:", node.value) else self.construct_yaml_int(node)


_LiteralIntegerLoader.add_constructor("tag:yaml.org,2002:int", _LiteralIntegerLoader.construct_integer)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
        _check_duplicate_keys(yaml.compose(text, yaml.SafeLoader), set())
        values = yaml.load(text, _LiteralIntegerLoader) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{path}{line}: not valid YAML: {error.problem}. "
            "Indent with spaces, and put text that has punctuation in quotation marks"
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected settings in the form 'key: value'")
    return values


def _check_duplicate_keys(node: yaml.Node | None, visited_ids: set[int]) -> None:
    if isinstance(node, yaml.MappingNode) and id(node) not in visited_ids:
        visited_ids.add(id(node))
        keys = set()
        for key, value in node.value:
            if str(key.value) in keys:
                raise ValueError(f"line {key.start_mark.line + 1} sets {key.value} a second time")
            keys.add(str(key.value))
            _check_duplicate_keys(value, visited_ids)


def parse_config(values: Mapping[str, Any], source: Path | str = "config") -> Config:
    config = _validate_settings(Config, values, f"{source}: ")
    if not expand_experiments(config, source):
        raise UserError(f"{source}: detectors and experiments are both empty, so there is nothing to run")
    if not (config.cross_validate or config.final_model):
        raise UserError(
            f"{source}: cross_validate and final_model are both false, so there is nothing to run"
        )
    if config.test and not config.final_model:
        raise UserError(f"{source}: test corpora are scored by the final model, but final_model is false")
    return config


def expand_experiments(config: Config, source: Path | str = "config") -> list[Experiment]:
    """Return the experiments with their grids expanded. Without `experiments`, there is one per detector."""
    shared_values = config.model_dump(include=set(ExperimentSettings.model_fields))
    experiments: list[Experiment] = []
    for name, overrides in (config.experiments or make_default_experiments(config.detectors)).items():
        location = f"{source}: experiments.{name}"
        if name != to_safe_name(name) or not name or name in RESERVED_NAMES:
            raise UserError(
                f"{location}: use letters, digits, - and _, and none of {', '.join(RESERVED_NAMES)}"
            )
        values = merge_settings(shared_values, overrides)
        grid = _validate_settings(ExperimentSpec, values, f"{location}.").grid
        for combination in itertools.product(*(enumerate(options, 1) for options in grid.values())):
            point_values = {**values, "grid": {}}
            suffixes = {}
            for key, (index, value) in zip(grid, combination, strict=True):
                point_values = merge_settings(point_values, _expand_dotted_key(key, value))
                suffixes[key] = f"_{key.split('.')[-1]}-{index if isinstance(value, list | dict) else value}"
            full_name = to_safe_name(name + "".join(suffixes.values()))
            seed_group = to_safe_name(name + "".join(suffixes[key] for key in grid if key != "seed"))
            if len(experiments) == _MAX_EXPERIMENTS:
                raise UserError(f"{location}.grid: more than the limit of {_MAX_EXPERIMENTS} experiments")
            if any(full_name == other.name for other in experiments):
                raise UserError(f"{location}.grid: two experiments would be named {full_name}")
            spec = _validate_settings(ExperimentSpec, point_values, f"{location}.")
            get_import_path(spec.detector)  # raises for an unknown detector
            experiments.append(Experiment(full_name, seed_group, spec))
    return experiments


def make_default_experiments(detectors: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return an experiment for each detector, named after it. `package.module:Name` gives `Name`."""
    experiments = {to_safe_name(name.rpartition(":")[2]): {"detector": name} for name in detectors}
    if len(experiments) < len(set(detectors)):
        raise UserError(f"two of {', '.join(detectors)} have the same name; name them under `experiments`")
    return experiments


def make_detector(spec: ExperimentSpec) -> Detector:
    """Return an experiment's detector, configured from its section: `options` for a custom detector."""
    detector_class = import_detector_class(spec.detector)
    values = getattr(spec, detector_class.config_section)
    if isinstance(values, Settings):
        values = values.model_dump()
    error_prefix = f"{spec.detector}: {detector_class.config_section}."
    detector = detector_class(
        _validate_settings(detector_class.Settings, values, error_prefix), spec.detector
    )
    if not 0 < detector.hop_s <= detector.window_s or detector.hop_s % 0.5 or detector.window_s % 0.5:
        raise UserError(
            f"{detector.name}: window_s and hop_s must be multiples of 0.5, and 0 < hop_s <= window_s"
        )
    return detector


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Mappings merge recursively; other values are replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        is_section = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_settings(base[key], value) if is_section else value
    return merged


def _expand_dotted_key(dotted_key: str, value: Any) -> dict[str, Any]:
    key, _, rest = dotted_key.partition(".")
    return {key: _expand_dotted_key(rest, value) if rest else value}


def _validate_settings[T: BaseModel](schema: type[T], values: Mapping[str, Any], error_prefix: str) -> T:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        lines = [error_prefix + _format_validation_error(schema, details) for details in error.errors()]
        raise UserError("\n".join(lines)) from None


def _format_validation_error(schema: type[BaseModel], details: Mapping[str, Any]) -> str:
    key, value = ".".join(map(str, details["loc"])), details["input"]
    if details["type"] == "extra_forbidden":
        return f"{key} is not a setting; {_suggest_key(schema, key)}"
    if value is None:
        return f"{key} is empty; give it a value, or delete its line"
    if isinstance(value, dict):
        return f"{key}: {details['msg']}"
    if details["type"] == "list_type":
        return f"{key} is a list; write [{value}]"
    if details["type"] == "string_type" and isinstance(value, bool | date):
        return f"{key}: YAML reads this as {value}; put it in quotation marks"
    return f"{key}: {details['msg']}, not {value!r}"


def list_setting_keys(schema: type[BaseModel], prefix: str = "") -> list[str]:
    """Return the dotted key of every section and setting."""
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.default, BaseModel):
            keys += list_setting_keys(type(field.default), f"{prefix}{name}.")
    return keys


def _suggest_key(schema: type[BaseModel], unknown_key: str) -> str:
    """Return advice that names the most similar valid key, preferring keys of the same section."""
    section, _, name = unknown_key.rpartition(".")
    keys = list_setting_keys(schema)
    if unknown_key in keys:
        return f"write {name} on a line of its own, indented under {section}"
    sibling_keys = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == section}
    all_keys = {key.rpartition(".")[2]: key for key in reversed(keys)}
    for keys_by_name, cutoff in ((sibling_keys, 0.75), (all_keys, 0.9), (sibling_keys, 0.5)):
        if matches := difflib.get_close_matches(name.lower(), keys_by_name, 1, cutoff):
            return f"did you mean {keys_by_name[matches[0]]}?"
    return f"the choices are {', '.join(sibling_keys)}"
