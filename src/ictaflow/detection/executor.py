"""Scores a stay's spans in this process or in several, with the same result."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ictaflow.detection.planned_files import PlannedFile
from ictaflow.detection.planning import open_stay_signal
from ictaflow.detectors.scoring import ScoreTable, ScoringLoop
from ictaflow.errors import UserError
from ictaflow.inference.model import Model, ModelSpec
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.signal import Span, sum_span_durations
from ictaflow.preprocessing.stay import Stay
from ictaflow.progress import ProgressMeter

if TYPE_CHECKING:
    from concurrent.futures import Future

_MIN_TASK_S = 1800
_WORKER_KILLED_MESSAGE = "a process was ended from outside, perhaps for lack of memory; try fewer --cores"
_shared_scored_s: Any = None  # in a worker: the seconds that all workers have scored, in shared memory


class SerialExecutor:
    """Scores each stay in this process, when its table is asked for."""

    def submit_spans(
        self, model: Model, stay: Stay[PlannedFile], spans: Sequence[Span], meter: ProgressMeter
    ) -> list[Callable[[], ScoreTable]]:
        """Return functions that give the consecutive tables of `spans`."""
        return [partial(_score_spans, model, stay, spans, meter.advance)]

    def close(self) -> None:
        pass


class ProcessExecutor:
    """Starts scoring each stay at once in worker processes, which share a long stay."""

    def __init__(self, spec: ModelSpec, cores: int) -> None:
        """Call this before the model is loaded in this process."""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        # Forking is quicker, but a child of a process that has queried a GPU cannot use one.
        can_fork = sys.platform == "linux" and "torch" not in sys.modules and threading.active_count() == 1
        context = multiprocessing.get_context("fork" if can_fork else "spawn")
        self._cores = cores
        self._spec = spec
        self._unrelated_children = set(multiprocessing.active_children())
        self._scored_s = context.Value("d", 0.0)
        self._reported_s = 0.0
        self._pool = ProcessPoolExecutor(cores, context, _initialize_worker, (self._scored_s,))
        for _ in range(cores):
            self._submit(_preload_model, spec)

    def submit_spans(
        self, model: Model, stay: Stay[PlannedFile], spans: Sequence[Span], meter: ProgressMeter
    ) -> list[Callable[[], ScoreTable]]:
        """Return functions that wait for the consecutive tables of `spans`. `meter` has the batch's total."""
        history_s = model.detector.history_s
        duration_s = sum_span_durations(spans)
        # Each task scores the detector's history again. That pays only for a long stay that is a large share of
        # one core's work.
        task_count = min(self._cores, int(duration_s / max(_MIN_TASK_S, 2 * history_s)))
        tasks = _split_spans(
            spans, task_count if duration_s > meter.total / self._cores / 4 else 1, history_s
        )
        futures = [self._submit(_score_in_worker, self._spec, stay, task) for task in tasks]
        return [partial(self._wait_for_table, future, meter) for future in futures]

    def close(self) -> None:
        """Kill the workers. That is safe, since they write nothing."""
        import multiprocessing

        for worker in set(multiprocessing.active_children()) - self._unrelated_children:
            worker.kill()
        self._pool.shutdown(cancel_futures=True)

    def _wait_for_table(self, future: Future[ScoreTable], meter: ProgressMeter) -> ScoreTable:
        from concurrent.futures import BrokenExecutor

        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if future.done():  # the task's own error, as from a network drive
                    return future.result()
            except BrokenExecutor:
                raise UserError(_WORKER_KILLED_MESSAGE) from None
            finally:
                scored_s = self._scored_s.get_obj().value  # without the lock, which a killed worker may hold
                meter.advance(scored_s - self._reported_s)
                self._reported_s = scored_s

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[ScoreTable]:
        from concurrent.futures import BrokenExecutor

        try:
            with _isolate_new_children():
                return self._pool.submit(function, *arguments)
        except BrokenExecutor:
            raise UserError(_WORKER_KILLED_MESSAGE) from None


def count_useful_cores(spec: ModelSpec, paths: Sequence[Path], cores: int) -> int:
    """Return how many of `cores` the recordings can keep busy, since each process loads the model."""
    if "__main__" in str(spec.detector):  # defined in the caller's script or notebook, which no worker runs
        return 1
    task_count = len(paths)
    for path in paths if task_count < cores else []:
        with suppress(UserError, OSError):
            task_count += max(0, int(read_header(path).duration_s / _MIN_TASK_S) - 1)
    return min(cores, task_count)


@contextmanager
def _isolate_new_children() -> Iterator[None]:
    """Keep processes that start in the block from receiving Ctrl-C, and from running the caller's script."""
    main = sys.modules["__main__"]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]) if os.name == "posix" else None
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _split_spans(spans: Sequence[Span], task_count: int, history_s: float) -> list[Sequence[Span]]:
    """Split `spans` into tasks of equal cost. Each task that is not at the stay's start also scores `history_s`."""
    if not spans:
        return []
    ends_s = np.cumsum([sum_span_durations([span]) for span in spans])
    extra_s = history_s if spans[0].segment_index == spans[0].first_tick == 0 else 0
    cuts_s = extra_s + (ends_s[-1] - extra_s) * np.arange(1, task_count) / max(1, task_count)
    edges = sorted({0, *np.searchsorted(ends_s, cuts_s).tolist(), len(spans)})
    return [spans[first:stop] for first, stop in pairwise(edges)]


def _score_spans(
    model: Model, stay: Stay[PlannedFile], spans: Sequence[Span], report_seconds: Callable[[float], None]
) -> ScoreTable:
    return ScoringLoop(model.scorer).score_spans(open_stay_signal(stay), spans, report_seconds)


def _initialize_worker(scored_s: Any) -> None:
    """Make a worker ignore Ctrl-C, which its parent handles, and exit if its parent is killed."""
    import multiprocessing

    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    global _shared_scored_s
    _shared_scored_s = scored_s
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


_load_model = lru_cache(maxsize=1)(ModelSpec.load)


def _preload_model(spec: ModelSpec) -> None:
    _load_model(spec)


def _score_in_worker(spec: ModelSpec, stay: Stay[PlannedFile], spans: Sequence[Span]) -> ScoreTable:
    def report_seconds(seconds: float) -> None:
        with _shared_scored_s.get_lock():
            _shared_scored_s.value += seconds

    return _score_spans(_load_model(spec), stay, spans, report_seconds)
