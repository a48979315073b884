import json
import threading

from autoops.tools.logs.check import LogsCheck


class LogFixture:
    """A directory of logs, with the check as commands and the daemon run it."""

    def __init__(self, instance, clock, directory):
        self.instance, self.clock, self.directory = instance, clock, directory
        self.wake_event, self.daemon_checks = threading.Event(), []
        directory.mkdir()

    def configure_log(self, name="app.log", **options):
        options = {"path": str(self.directory / name), **options}
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in options.items()
        )
        self.instance.write_config("[[log]]\n" + "\n".join(lines))

    def append_data(self, data, name="app.log"):
        with open(self.directory / name, "ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def append_errors(self, line_count, name="app.log"):
        """Append `line_count` distinct error lines, as in a log with timestamps."""
        self.serial_number = getattr(self, "serial_number", 0) + 1
        self.append_data(
            "".join(
                f"ERROR job {self.serial_number}.{index} failed\n" for index in range(line_count)
            ),
            name,
        )

    def rename_file(self, old_name, new_name):
        (self.directory / old_name).replace(self.directory / new_name)

    def run_check(self, write=True):
        ctx = self.instance.open_context(write=write, clock=self.clock)
        check = LogsCheck(ctx)
        report = check.run_check()
        check.close()
        ctx.store.close()
        return report

    def count_matches(self, report=None):
        return sum(row["matches"] for row in (report or self.run_check()).details["sources"])

    def start_daemon_check(self):
        self.daemon_checks.append(check := LogsCheck(self.instance.open_context(clock=self.clock)))
        check.subscribe(self.wake_event.set)
        check.run_check()
        return check
