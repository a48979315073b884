"""What is known about one job, and how each observation changes it."""

from collections.abc import Sequence

from msgspec import Struct

from autoops.host.types.timers import JobRun
from autoops.tools.scheduled_jobs.baseline import Baseline
from autoops.tools.scheduled_jobs.output_file import OutputFile

_MAX_ANNOUNCED_COUNT = 50
_MAX_ROOT_RUN_COUNT = 3
"""After this many runs by root alone, the job is root's, and is no longer open to another user."""


class JobState(Struct):
    first_seen_at: float
    schedule: str = ""
    excused_until: float = 0.0
    """No run that was due before this time counts as missed."""
    was_missed: bool = False
    announced_times: list[float] = []
    """The times that a Windows task has given for its next run."""

    last_run: JobRun | None = None
    last_run_at: float = 0.0
    last_success_at: float = 0.0
    failed_unit: str = ""
    """The service that ran the job, if that run failed. `state.job_units` reads it."""
    timer_run_id: str = ""
    spool_run_ids: list[str] = []
    """The recorded runs whose files may still exist."""
    root_run_count: int = 0
    user: str = ""
    rejected_user: str = ""
    durations: Baseline = Baseline()
    is_short: bool = False

    output_pattern: str = ""
    output: OutputFile | None = None
    """The last complete output."""
    written_at: float = 0.0
    sizes: Baseline = Baseline()
    is_small: bool = False

    accept_count: int = 0
    accepted_run_id: str = ""
    accepted_output: OutputFile | None = None
    is_empty_accepted: bool = False

    def clamp_times(self, now: float) -> None:
        """Move the times that a backward step of the clock has left in the future to `now`."""
        self.first_seen_at = min(self.first_seen_at, now)
        self.excused_until = min(self.excused_until, now)
        self.last_run_at = min(self.last_run_at, now)
        self.written_at = min(self.written_at, now)

    def admit_user(self, user: str, configured_user: str) -> bool:
        """Return whether runs by `user` count. An empty `user` is root or autoops's own user."""
        if not user:
            return True
        if not (configured_user or self.user) and self.root_run_count < _MAX_ROOT_RUN_COUNT:
            self.user = user
        if user != (configured_user or self.user):
            self.rejected_user = user
            return False
        return True

    def add_run(self, run: JobRun, now: float) -> None:
        """Record a run that has ended. An abnormal duration does not enter the baseline."""
        self.last_run, self.rejected_user, self.is_short = run, "", False
        self.last_run_at = min(run.ended_at or now, now)
        if run.unit:
            self.failed_unit = run.unit if run.failure else ""
        if run.failure:
            return
        self.last_success_at = self.last_run_at
        if run.duration_s is not None:
            self.is_short = self.durations.is_far_shorter(run.duration_s, run.started_at)
            if not self.is_short:
                self.durations = self.durations.add_sample(run.duration_s, run.started_at)

    def add_output(self, files: Sequence[OutputFile], now: float) -> None:
        """Record the last of `files`. For a new job, the others form the baseline."""
        for file in files[-1:] if self.output else files[-100:]:
            self.output, self.written_at, self.is_small = file, file.get_written_at(now), False
            if file.size_bytes:
                self.is_small = file is files[-1] and self.sizes.is_far_smaller(
                    file.size_bytes, self.written_at
                )
                if not self.is_small:
                    self.sizes = self.sizes.add_sample(file.size_bytes, self.written_at)

    def set_output_pattern(self, pattern: str) -> None:
        if pattern != self.output_pattern:
            self.output_pattern, self.output, self.written_at = pattern, None, 0.0
            self.sizes, self.is_small = Baseline(), False

    def announce_time(self, next_run_at: float, now: float) -> None:
        """Keep the announced times that have passed without a run, and `next_run_at`."""
        passed_times = [at for at in self.announced_times if self.last_run_at < at <= now]
        self.announced_times = sorted({*passed_times[:_MAX_ANNOUNCED_COUNT], next_run_at} - {0})

    def accept(self, now: float) -> None:
        """Treat the last run and output as normal, and excuse the runs that were missed."""
        self.accept_count += 1
        self.excused_until, self.accepted_output = now, self.output
        self.user, self.rejected_user = self.rejected_user or self.user, ""
        if run := self.last_run:
            self.accepted_run_id = run.id
            if self.is_short:
                self.durations = self.durations.add_sample(run.duration_s or 0, now)
        if self.output and self.is_small:
            self.sizes = self.sizes.add_sample(self.output.size_bytes or 0, now)
        self.is_empty_accepted |= bool(self.output and self.output.size_bytes == 0)
        self.is_short = self.is_small = False
