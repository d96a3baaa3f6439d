import pytest
from support.workflows import ROOT

from ictaflow.config import Config, expand_experiments, list_setting_keys, parse_config, read_yaml
from ictaflow.errors import UserError
from ictaflow.workflow.launcher import resolve_config


def test_shipped_config_lists_every_setting_with_its_default():
    shipped_values = read_yaml(ROOT / "config.yaml")
    assert parse_config({**shipped_values, "detectors": "channelwise"}) == Config()
    for key in list_setting_keys(Config):
        section = shipped_values
        for part in key.split("."):
            section = section[part]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"detecters": ["vae-trees"]}, "detecters is not a setting; did you mean detectors?"),
        ({"vae_trees": {"vae": {"epoch": 3}}}, "did you mean vae_trees.vae.epochs?"),
        ({"vae-trees": {}}, "did you mean vae_trees?"),
        ({"guardrail_per_h": 3}, "did you mean calibration.guardrail_per_h?"),
        (
            {"experiments": {"a": {"detector": "cnn-ft", "grid": {"cnn.hiden": [1]}}}},
            "did you mean cnn.hidden?",
        ),
        ({"split.kind": "k-fold"}, "write kind on a line of its own, indented under split"),
        ({"labels": None}, "labels is empty; give it a value"),
        ({"labels": {"seizure": "Anfall"}}, "labels.seizure is a list; write [Anfall]"),
        ({"labels": {"not_seizure": [False]}}, "reads this as False; put it in quotation marks"),
        ({"experiments": {"a": {"detector": "cnn-ft", "grid": {"detector": ["cnn"]}}}}, "not a detector"),
        ({"detectors": "vae"}, "'vae-trees'"),
        ({"vae_trees": {"windows": {"hop_s": 6}}}, "longer than window_s"),
        ({"experiments": {"../up": {"detector": "cnn-ft"}}}, "use letters"),
        ({"experiments": {"a": {"detector": "cnn-ft", "grid": {"seed": [1, 1]}}}}, "two experiments"),
    ],
)
def test_invalid_setting_error_includes_suggestion(values, message):
    with pytest.raises(UserError) as error:
        parse_config(values)
    assert message in str(error.value)


def test_duplicate_key_is_rejected(tmp_path):
    (tmp_path / "c.yaml").write_text("split:\n  folds: 3\nseed: 1\nsplit:\n  seed: 2\n")
    with pytest.raises(UserError, match="line 4 sets split a second time"):
        read_yaml(tmp_path / "c.yaml")


def test_ids_with_leading_zero_are_preserved(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "seed: 010\nsplit: {test_persons: [007, 010, 12]}\nlabels: {end: [1:30]}"
    )
    config = parse_config(read_yaml(tmp_path / "c.yaml"))
    assert (config.seed, config.split.test_persons, config.labels.end) == (10, ["007", "010", "12"], ["1:30"])


def test_yaml_syntax_error_includes_line_number_and_advice(tmp_path):
    (tmp_path / "c.yaml").write_text("labels:\n  not_seizure: [seizure?, PNES]\n")
    with pytest.raises(UserError, match=r"c\.yaml, line 2: not valid YAML: .* quotation marks"):
        read_yaml(tmp_path / "c.yaml")


def test_numeric_strings_are_parsed_as_numbers():
    assert parse_config({"cnn": {"training": {"learning_rate": "1e-4"}}}).cnn.training.learning_rate == 1e-4


def test_grid_expansion_inherits_shared_settings():
    overrides = {"detector": "cnn-ft", "cnn": {"clip": 2}, "grid": {"seed": [0, 1], "cnn.hidden": [4, 8]}}
    experiments = expand_experiments(
        parse_config({"cnn": {"montage": "bipolar"}, "experiments": {"a": overrides}})
    )
    assert [(experiment.name, experiment.seed_group) for experiment in experiments][1::2] == [
        ("a_seed-0_hidden-8", "a_hidden-8"),
        ("a_seed-1_hidden-8", "a_hidden-8"),
    ]
    last_settings = experiments[-1].settings
    assert (
        last_settings.seed,
        last_settings.cnn.hidden,
        last_settings.cnn.clip,
        last_settings.cnn.montage,
    ) == (1, 8, 2, "bipolar")


def test_detector_option_selects_named_experiments():
    config = resolve_config(ROOT / "workflow/configs/tusz.yaml", {"detectors": ["cnn-ft", "vae-trees"]})
    assert [experiment.name for experiment in expand_experiments(config)] == ["cnn-ft", "vae-trees"]
