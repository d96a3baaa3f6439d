"""Follows Snakemake's log, and prints the running jobs, the share of the work that is done and the remaining time."""

import logging
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from ictaflow.formatting import format_duration, format_truncated
from ictaflow.workflow.fold_plan import FoldPlan
from ictaflow.workflow.resources import estimate_disk_bytes, estimate_job_cpu_s
from ictaflow.workflow.snakemake_compat import is_job_count_record

_PRINT_INTERVAL_S = 5
_MAX_SHOWN_JOBS = 3
_MIN_MEASURED_SHARE = 0.1  # of the work; from there on, the measured parallelism replaces the core count


class _RunningJob(NamedTuple):
    rule: str
    output: str
    start_time: float


class ProgressMonitor(logging.Filter):
    """A filter for Snakemake's logger. With `hides_job_counts`, its lines replace Snakemake's progress lines."""

    def __init__(self, plan: FoldPlan, results: Path, cores: int, hides_job_counts: bool) -> None:
        super().__init__()
        self._plan = plan
        self._results = results
        self._cores = cores
        self._hides_job_counts = hides_job_counts
        self._unfinished_counts: Counter[str] = Counter()  # by rule, as are the next two
        self._estimated_s = estimate_job_cpu_s(plan)
        self._durations_s: dict[str, list[float]] = defaultdict(list)
        self._running_jobs: dict[int, _RunningJob] = {}
        self._start_time = self._print_time = time.monotonic()
        self._is_started = False

    def start(self) -> None:
        self._start_time = time.monotonic()
        self._is_started = True

    def filter(self, record: logging.LogRecord) -> bool:
        self._handle_event(str(getattr(record, "event", "")), vars(record))
        return not (self._hides_job_counts and is_job_count_record(record))

    def _handle_event(self, event: str, fields: dict[str, Any]) -> None:
        now = time.monotonic()
        if event == "run_info" and "stats" in fields and not self._is_started:
            self._unfinished_counts = Counter(fields["stats"])
            del self._unfinished_counts["total"]
            print(self._format_summary(), file=sys.stderr)
        elif event == "job_info" and self._is_started and fields["log"]:
            output = str(fields["log"][0]).removeprefix(f"{self._results / 'logs'}/").removesuffix(".log")
            self._running_jobs[fields["jobid"]] = _RunningJob(fields["rule_name"], output, now)
            if now - self._print_time > _PRINT_INTERVAL_S:
                self._print_time = now
                print(self._format_status(now), file=sys.stderr)
        elif event == "job_finished" and (job := self._running_jobs.pop(fields["job_id"], None)):
            self._unfinished_counts[job.rule] -= 1
            self._durations_s[job.rule].append(now - job.start_time)
        elif event == "job_error":
            self._running_jobs.pop(fields.get("jobid", -1), None)

    def _estimate_remaining_s(self) -> float:
        """Return the remaining work in job-seconds. A rule's measured durations replace its estimate."""
        job_s = self._estimated_s | {rule: fmean(values) for rule, values in self._durations_s.items()}
        now = time.monotonic()
        elapsed_s = sum(min(now - job.start_time, job_s[job.rule]) for job in self._running_jobs.values())
        return max(0, sum(count * job_s[rule] for rule, count in self._unfinished_counts.items()) - elapsed_s)

    def _format_summary(self) -> str:
        remaining_s = self._estimate_remaining_s()
        disk_gb = estimate_disk_bytes(self._plan, self._unfinished_counts) / 1e9
        parallel = (
            f", {format_duration(remaining_s / self._cores)} on {self._cores}" if self._cores > 1 else ""
        )
        return (
            f"{self._unfinished_counts.total()} jobs for {len(self._plan.fits)} fits on "
            f"{sum(self._plan.hours_by_subject.values()):.1f} h of EEG: "
            f"roughly {format_duration(remaining_s)} on one CPU core{parallel}, and up to {disk_gb:.1f} GB of disk."
        )

    def _format_status(self, now: float) -> str:
        jobs = list(self._running_jobs.values())
        done_s = sum(map(sum, self._durations_s.values())) + sum(now - job.start_time for job in jobs)
        remaining_s = self._estimate_remaining_s()
        share = done_s / (done_s + remaining_s)
        parallelism = done_s / (now - self._start_time) if share > _MIN_MEASURED_SHARE else self._cores
        return (
            f"[{share:.0%} of the work, about {format_duration(remaining_s / parallelism)} left] "
            f"making {format_truncated([job.output for job in jobs], _MAX_SHOWN_JOBS)}"
        )
