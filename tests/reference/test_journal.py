import pytest

from tests.reference import journal
from tests.reference.trace import Actor

KILLED = {"MESSAGE_ID": journal.PROCESS_EXIT_ID, "EXIT_CODE": "killed"}
SCHEDULED = {"MESSAGE_ID": journal.RESTART_SCHEDULED_ID}
STOPPING = {"MESSAGE_ID": journal.STOPPING_ID}
STARTING = {"JOB_TYPE": "start", "INVOCATION_ID": "a"}
REFUSED = {"JOB_TYPE": "start", "JOB_RESULT": "failed"}
INJECTION = journal.OperatorAction(0, 5, ())
DEPLOY = journal.OperatorAction(0, 5, ("shop",))


@pytest.mark.parametrize(
    ("fields", "actions", "expected"),
    [
        ([KILLED, SCHEDULED, STARTING], [INJECTION], (3, Actor.SYSTEMD)),
        ([KILLED, SCHEDULED, STARTING], [], (1, Actor.WATCHER)),
        ([KILLED, STARTING], [INJECTION], (2, Actor.WATCHER)),
        ([STOPPING, STARTING, STARTING], [], (1, Actor.WATCHER)),
        ([SCHEDULED, REFUSED, STARTING], [], (3, Actor.WATCHER)),
        ([STOPPING, STARTING], [DEPLOY], (1, Actor.OPERATOR)),
    ],
)
def test_start_is_attributed_to_its_actor(fields, actions, expected):
    common_fields = {"UNIT": "shop.service", "__REALTIME_TIMESTAMP": str(60 * 10**6)}
    entries = [
        entry | common_fields | {"_SOURCE_REALTIME_TIMESTAMP": str(index * 10**6)}
        for index, entry in enumerate(fields, start=1)
    ]
    [start] = journal.find_unit_starts(entries, actions)
    assert (start.requested_at, start.actor) == expected
