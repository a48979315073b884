"""The catalogue of events, and seeded sequences of them."""

import random
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from tests.reference import faults, routine
from tests.reference.server import SPOOL_DIRECTORY, UNITS

SERVICES = ("nginx", "shop", "postgresql", "redis")
SEED = 1
EVENT_COUNT = 200
HOST_COUNT = 8


class Fault(Struct, frozen=True):
    inject: Callable
    component: str
    duration_range_s: tuple[int, int] = (15, 85)
    """The operator undoes the fault after a time in this range, unless it has ended."""
    started_components: tuple[str, ...] = ()
    """The components that the injection itself starts."""
    causes_outage: bool = True
    receiver_downtime_s: int = 0
    weight: int = 2


class Routine(Struct, frozen=True):
    run: Callable
    started_components: tuple[str, ...] = ()
    weight: int = 2


def _define_repairable_fault(inject, component):
    """Define a fault that the operator undoes late, so that the full repair time is measured."""
    return Fault(inject, component, (100, 120), weight=3)


def _define_upgrade(component):
    return Routine(partial(routine.upgrade_package, component=component), (component,))


CATALOGUE = {
    **{f"kill-{s}": _define_repairable_fault(faults.kill_main_process, s) for s in SERVICES},
    **{f"freeze-{s}": _define_repairable_fault(faults.freeze_processes, s) for s in SERVICES},
    "crash-loop-shop": Fault(faults.deploy_crashing_release, "shop", started_components=("shop",)),
    "crash-loop-redis": Fault(faults.corrupt_redis_dump, "redis"),
    "exhaust-postgresql": Fault(faults.exhaust_connections, "postgresql"),
    "exhaust-redis": Fault(faults.exhaust_connections, "redis"),
    "5xx-shop": Fault(faults.deploy_failing_release, "shop", started_components=("shop",)),
    "5xx-nginx": Fault(faults.misroute_proxy, "nginx"),
    "full-disk": Fault(faults.fill_disk, SPOOL_DIRECTORY),
    "broken-reload": Fault(faults.break_reload, "nginx", (60, 60), causes_outage=False),
    "failed-job": Fault(
        faults.fail_job, "nightly-export", (60, 60), ("nightly-export",), causes_outage=False
    ),
    "dead-receiver": Fault(
        faults.deploy_failing_release, "shop", (55, 85), ("shop",), receiver_downtime_s=50
    ),
    **{f"upgrade-{c}": _define_upgrade(c) for c in ("nginx", "postgresql", "redis", "cron")},
    "deploy": Routine(routine.deploy_app, ("shop",), weight=6),
    **{
        f"reload-{c}": Routine(partial(routine.reload_service, component=c))
        for c in ("nginx", "postgresql", "ssh")
    },
    "rotate-logs": Routine(routine.rotate_logs, weight=4),
    "reboot": Routine(routine.reboot_host, tuple(UNITS), weight=3),
    "run-job": Routine(routine.run_job, ("nightly-export",)),
    "edit-nginx": Routine(routine.edit_nginx_config),
    "edit-postgresql": Routine(routine.edit_postgresql_config),
    "edit-redis": Routine(routine.edit_redis_config, ("redis",)),
    "edit-autoops": Routine(routine.edit_autoops_config, weight=3),
    "junk-ssh": Routine(routine.send_junk_to_sshd, weight=3),
    "temporary-listener": Routine(routine.open_temporary_listener),
}


def generate_sequences(seed=SEED, event_count=EVENT_COUNT, host_count=HOST_COUNT):
    """Return a list of event names for each host. Each kind occurs, if `event_count` allows."""
    rng = random.Random(seed)
    names = rng.sample(list(CATALOGUE), min(event_count, len(CATALOGUE)))
    weights = [event_spec.weight for event_spec in CATALOGUE.values()]
    names += rng.choices(list(CATALOGUE), weights, k=event_count - len(names))
    rng.shuffle(names)
    # Faults take longer than routine work, so each host gets an equal share of them.
    names.sort(key=lambda name: isinstance(CATALOGUE[name], Fault))
    partitions = [names[index::host_count] for index in range(host_count)]
    return [rng.sample(partition, len(partition)) for partition in partitions if partition]


def choose_duration_s(seed, index, name):
    """Return the seconds until the operator undoes the fault `name` at `index` of a sequence."""
    return random.Random(f"{seed} {index} {name}").randint(*CATALOGUE[name].duration_range_s)
