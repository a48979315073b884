"""Simulates a scheduler over months with sleep, reboots, clock steps and daylight saving."""

import random
import time
from functools import partial

import pytest

from autoops.model import Instant
from autoops.tools.scheduled_jobs import due_times
from autoops.tools.scheduled_jobs.downtime import Downtime
from autoops.units import DAY, HOUR, MINUTE, Timestamp

pytestmark = pytest.mark.usefixtures("berlin_time")

MARCH, OCTOBER = 1_772_323_200, 1_790_812_800  # the first day of each in 2026
STEP_S = GRACE_S = 30 * MINUTE
SCHEDULES = {
    "30 2 * * *": lambda t: (t.tm_hour, t.tm_min) == (2, 30),
    "0 3 * * 1-5": lambda t: (t.tm_hour, t.tm_min) == (3, 0) and t.tm_wday < 5,
    "0 * * * *": lambda t: t.tm_min == 0,
    DAY: lambda t: (t.tm_hour, t.tm_min) == (2, 30),
}


class SimulatedMachine:
    """Runs the job at each matching local time, and at a repeated one only once."""

    def __init__(self, schedule, start):
        self.schedule, self.wall, self.last_run_at = schedule, start, start
        self.boot_count, self.uptime_s, self.suspended_s = 0, 0, 0
        self.is_job_enabled, self.last_local_time = True, None
        self.downtime = Downtime(self.get_instant(), 0)

    def get_instant(self):
        return Instant(Timestamp(self.wall), str(self.boot_count), self.uptime_s)

    def run_step(self):
        self.wall += STEP_S
        self.uptime_s += STEP_S
        local_time = time.localtime(self.wall)
        is_due = SCHEDULES[self.schedule](local_time) and local_time[:5] != self.last_local_time
        if is_due and self.is_job_enabled:
            self.last_run_at, self.last_local_time = self.wall, local_time[:5]

    def interrupt(self, kind, duration_s):
        self.wall += -duration_s if kind == "step_back" else duration_s
        if kind == "sleep":
            self.uptime_s += duration_s
            self.suspended_s += duration_s
        elif kind == "reboot":
            self.boot_count, self.uptime_s, self.suspended_s = self.boot_count + 1, 20, 0

    def is_missed(self):
        self.downtime = self.downtime.advance(self.get_instant(), self.suspended_s)
        self.last_run_at = min(self.last_run_at, self.wall)
        if self.schedule == DAY:
            due = due_times.get_interval_due_time(DAY, self.last_run_at, self.downtime)
        else:
            calendar = partial(due_times.get_next_cron_time, self.schedule)
            due = due_times.get_calendar_due_time(
                calendar, self.last_run_at, self.downtime, is_persistent=False
            )
        return self.downtime.get_awake_s(due.at) > GRACE_S


@pytest.mark.parametrize("start", [MARCH, OCTOBER])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_due_time_random_interruptions_reports_only_stopped_job(schedule, start):
    generator = random.Random(f"{schedule}{start}")
    machine, interruption_count = SimulatedMachine(schedule, start), 0
    while machine.wall < start + 90 * DAY:
        previous_run_at = machine.last_run_at
        machine.run_step()
        interruption_count *= machine.last_run_at == previous_run_at
        assert not machine.is_missed(), time.ctime(machine.wall)
        if interruption_count < 2 and generator.random() < 0.01:
            kind = generator.choice(["sleep", "reboot", "step_forward", "step_back"])
            machine.interrupt(kind, STEP_S * generator.randint(1, 4 if "back" in kind else 200))
            interruption_count += 1
            assert not machine.is_missed(), (kind, time.ctime(machine.wall))

    machine.is_job_enabled = False
    for _ in range(int((3 * DAY + 4 * HOUR) / STEP_S)):
        machine.run_step()
    assert machine.is_missed()


@pytest.mark.parametrize("schedule", ["30 2 * * *", DAY])
@pytest.mark.parametrize("day", [MARCH + 25 * DAY, OCTOBER + 21 * DAY])
def test_due_time_daylight_saving_change_is_not_missed(schedule, day):
    machine = SimulatedMachine(schedule, day)
    for _ in range(7 * DAY // STEP_S):
        machine.run_step()
        assert not machine.is_missed(), time.ctime(machine.wall)


@pytest.mark.parametrize("schedule", ["30 2 * * *", DAY])
@pytest.mark.parametrize("kind", ["sleep", "reboot"])
def test_due_time_machine_down_every_night_is_missed_after_third_night(schedule, kind):
    machine, results = SimulatedMachine(schedule, MARCH + 21 * HOUR), []
    for _ in range(4):
        machine.interrupt(kind, 10 * HOUR)
        machine.is_missed()
        for _ in range(14 * HOUR // STEP_S):
            machine.run_step()
        results.append(machine.is_missed())
    assert results[:2] == [False, False]
    assert results[3]


def test_calendar_due_time_persistent_timer_is_due_after_boot():
    machine = SimulatedMachine("30 2 * * *", MARCH)
    machine.interrupt("reboot", 10 * HOUR)
    assert not machine.is_missed()
    calendar = partial(due_times.get_next_cron_time, machine.schedule)
    due = due_times.get_calendar_due_time(calendar, MARCH, machine.downtime, is_persistent=True)
    assert 0 < due.at - machine.wall <= MINUTE


@pytest.mark.parametrize("is_persistent", [False, True])
def test_calendar_due_time_reboot_during_random_delay_is_not_overdue(is_persistent):
    machine = SimulatedMachine("30 2 * * *", MARCH)
    for _ in range(20):
        machine.run_step()
    machine.is_missed()
    machine.interrupt("reboot", MINUTE)
    machine.is_missed()
    calendar = partial(due_times.get_next_cron_time, machine.schedule)
    due = due_times.get_calendar_due_time(
        calendar, MARCH, machine.downtime, is_persistent=is_persistent, max_delay_s=12 * HOUR
    )
    assert due.at >= machine.wall
