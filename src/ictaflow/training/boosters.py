"""LightGBM, CatBoost and XGBoost behind one interface. Each is imported only when it is used."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.errors import UserError
from ictaflow.training.settings import BoosterSettings

BOOSTER_FILES = {"lightgbm": "lightgbm.txt", "catboost": "catboost.cbm", "xgboost": "xgboost.ubj"}
_BIN_COUNT = 63
_MIN_LEAF_ROWS = 20


def compute_class_weights(labels: np.ndarray, max_seizure_weight: float) -> np.ndarray:
    """Return each row's weight: 1 for background, and the class ratio up to `max_seizure_weight` for seizure."""
    seizure_count = int(labels.sum())
    if not 0 < seizure_count < len(labels):
        missing = "background" if seizure_count else "seizure"
        raise UserError(f"the training persons have no usable {missing} window; is the signal flat?")
    return np.where(
        labels, np.clip((len(labels) - seizure_count) / seizure_count, 1, max_seizure_weight), 1.0
    )


def fit_booster(
    name: str, rows: np.ndarray, labels: np.ndarray, settings: BoosterSettings, seed: int, threads: int
) -> Any:
    """Return the model of the library `name`, fitted on `rows` (windows, features) with class weights."""
    weights = compute_class_weights(labels, settings.max_seizure_weight)
    options: dict[str, Any] = {
        "learning_rate": settings.learning_rate,
        "max_depth": settings.depth,
        "max_bin": _BIN_COUNT,
    }
    if name == "lightgbm":
        import lightgbm

        options |= {"objective": "binary", "lambda_l2": 1, "feature_fraction": settings.feature_share}
        options |= {"num_leaves": 2**settings.depth, "min_data_in_leaf": _MIN_LEAF_ROWS, "verbose": -1}
        options |= {"seed": seed, "num_threads": threads, "deterministic": True, "force_col_wise": True}
        return lightgbm.train(options, lightgbm.Dataset(rows, labels, weight=weights), settings.trees)
    if name == "xgboost":
        import xgboost

        options |= {"objective": "binary:logistic", "colsample_bytree": settings.feature_share}
        options |= {"seed": seed, "nthread": threads}
        dataset = xgboost.DMatrix(rows, labels, weight=weights, nthread=threads)
        return xgboost.train(options, dataset, settings.trees)
    import catboost

    options |= {"loss_function": "Logloss", "iterations": settings.trees, "rsm": settings.feature_share}
    options |= {"random_seed": seed, "thread_count": threads, "allow_writing_files": False, "verbose": False}
    return catboost.CatBoost(options).fit(rows, labels.astype(int), sample_weight=weights)


def save_booster(name: str, model: Any, directory: Path) -> None:
    if name == "catboost":
        for key in ("model_guid", "train_finish_time"):  # otherwise equal fits give different bytes
            del model.get_metadata()[key]
        model.save_model(str(directory / BOOSTER_FILES[name]))
    else:  # written here, since the libraries do not all report a full disk
        content = model.model_to_string().encode() if name == "lightgbm" else model.save_raw("ubj")
        (directory / BOOSTER_FILES[name]).write_bytes(content)


def load_booster(name: str, directory: Path) -> Any:
    content = (directory / BOOSTER_FILES[name]).read_bytes()
    if name == "lightgbm":
        import lightgbm

        return lightgbm.Booster(model_str=content.decode())
    if name == "xgboost":
        import xgboost

        return xgboost.Booster(model_file=bytearray(content))
    import catboost

    return catboost.CatBoost().load_model(blob=content)


def make_predictor(name: str, model: Any, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from rows to seizure probabilities."""
    if name == "lightgbm":
        return lambda rows: model.predict(rows, num_threads=threads)
    if name == "xgboost":
        model.set_param({"nthread": threads})
        return model.inplace_predict
    return lambda rows: model.predict(rows, prediction_type="Probability", thread_count=threads)[:, 1]
