"""Runs a plan: in threads of this process, in worker processes, or on a cluster."""

import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TextIO

from signlens.batch.completion_log import CompletionLog, Schedule
from signlens.batch.jobs import Job, JobCallbacks, JobResult, JobRunner, ReaderConfig, run_job_in_worker
from signlens.batch.plan import Plan
from signlens.batch.writers import open_combined_writer, write_result
from signlens.core.errors import SignlensError
from signlens.core.overwrite import NO_DIGEST
from signlens.core.parallel import Progress, get_cpu_count, ignore_progress, map_parallel
from signlens.core.results import Reading, Word


@dataclass(frozen=True)
class BatchRunner:
    """Both ways of running return the number of errors, and report each through `on_error`."""

    plan: Plan
    config: ReaderConfig
    jobs: int | None
    """The number of inputs that are read at once; None for one per core."""
    progress: Progress
    on_status: Callable[[str], None]
    on_error: Callable[[SignlensError], None]

    def run_in_process(
        self,
        stdout: TextIO,
        stop_event: threading.Event,
        on_word: Callable[[Word], None],
        on_reading: Callable[[Reading], None],
    ) -> int:
        """Read every input, in order. `on_reading` follows each write to the combined output."""
        thread_count = max(1, min(self.jobs or get_cpu_count(), len(self.plan.inputs)))
        with open_combined_writer(self.plan, stdout) as append_reading:
            reader = self.config.create_reader(optimize_throughput=thread_count > 1)
            schedule = CompletionLog(self.plan, self.config).build_schedule(skip_completed=False)
            video_progress = self.progress if len(schedule.jobs) == 1 else ignore_progress
            callbacks = JobCallbacks(video_progress, on_word, self.on_status)
            runner = JobRunner(reader, self.config.keep_poses, callbacks, stop_event)

            def write_combined(reading: Reading) -> None:
                append_reading(reading)
                on_reading(reading)

            with closing(map_parallel(runner.run_job, schedule.jobs, jobs=thread_count)) as results:
                return self._collect_results(schedule, results, write_combined)

    def run_in_workers(self, cluster_address: str | None = None) -> int:
        """Read the inputs of a corpus whose results are not up to date."""
        self.config.create_reader()  # an invalid model or word list is one error, not one for each input
        schedule = CompletionLog(self.plan, self.config).build_schedule(skip_completed=True)
        if schedule.skipped_count:
            self.on_status(
                f"{schedule.skipped_count} of {len(self.plan.inputs)} results are up to date; skipping them."
            )
        results = map_parallel(
            partial(run_job_in_worker, self.config),
            schedule.jobs,
            backend="cluster" if cluster_address else "processes",
            jobs=self.jobs,
            cluster_address=cluster_address,
        )
        with closing(results):
            return self._collect_results(schedule, results)

    def _collect_results(
        self,
        schedule: Schedule,
        results: Iterable[tuple[Job, JobResult | SignlensError]],
        write_combined: Callable[[Reading], None] | None = None,
    ) -> int:
        for schedule_error in schedule.errors:
            self.on_error(schedule_error)
        error_count = len(schedule.errors)
        for completed_count, (job, result) in enumerate(results, 1):
            reading, error, is_interrupted = (
                JobResult(error=result) if isinstance(result, SignlensError) else result
            )
            if reading and job.result:
                # A partial result has no input digest, so the next run reads its input again.
                input_digest = NO_DIGEST if error or is_interrupted else job.input_digest
                try:
                    write_result(job.result, reading, self.plan.output_format, input_digest)
                except SignlensError as write_error:
                    error = write_error
            elif reading and write_combined:
                write_combined(reading)  # a failure here would repeat for every input, so it ends the batch
            if error:
                self.on_error(error)
                error_count += 1
            if len(schedule.jobs) > 1:
                self.progress("Reading", completed_count, len(schedule.jobs))
        return error_count
