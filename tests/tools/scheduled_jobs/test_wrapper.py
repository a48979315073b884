import os
import signal
import subprocess
import sys

import pytest

from autoops.host import job_spool
from tests.support.platforms import requires_linux

requires_shell = requires_linux("uses sh and signals")


@pytest.fixture(autouse=True)
def configure_job(instance):
    instance.write_config("[[job]]\nname = 'dump'\nschedule = '1d'")


def start_job(instance, *command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return instance.start_cli("job", "run", "dump", "--", *command, **pipes)


def read_run(instance):
    [entry] = job_spool.read_entries([job_spool.get_private_root(instance.home)], "dump")
    return entry.record.run


def test_job_run_passes_streams_and_records_only_redacted_messages(instance):
    source = (
        "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read());"
        "sys.stderr.write('password=hunter2secret'); sys.exit(3)"
    )
    data = os.urandom(2_000_000)
    process = start_job(instance, sys.executable, "-c", source)
    assert process.communicate(data) == (data, b"password=hunter2secret")
    assert process.returncode == 3
    run = read_run(instance)
    assert run.failure == "exited with code 3"
    assert len(run.last_lines) == 1
    assert "hunter2secret" not in run.last_lines[0]


@pytest.mark.parametrize("problem", ["invalid_config", "unknown_name", "unwritable_state"])
def test_job_run_broken_state_keeps_exit_code_and_warns_once(instance, problem):
    if problem == "unwritable_state":
        instance.home.state_dir.write_text("")
    else:
        instance.write_config("[[" if problem == "invalid_config" else "")
    result = instance.run_cli(
        "job", "run", "dump", "--", sys.executable, "-c", "exit(7)", exit_code=7
    )
    [line] = result.stderr.splitlines()
    assert line.startswith("autoops: warning: ")


def test_job_run_missing_program_exits_127(instance):
    instance.run_cli("job", "run", "dump", "--", "no-such-program", exit_code=127)
    assert "no-such-program" in read_run(instance).failure


@requires_shell
def test_job_run_signal_is_forwarded_and_kept(instance):
    process = start_job(instance, "sh", "-c", "echo row; exec sleep 600")
    process.stdout.readline()
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert instance.home.private_dir.stat().st_mode & 0o077 == 0
    run = read_run(instance)
    assert (run.failure, run.last_lines) == ("was killed by SIGTERM", ())


@requires_shell
def test_job_run_closed_pipe_ends_job_with_sigpipe(instance):
    process = start_job(instance, "yes")
    process.stdout.close()
    assert process.wait() == -signal.SIGPIPE


@requires_shell
def test_job_run_background_process_keeps_its_output_after_exit(instance):
    process = start_job(instance, "sh", "-c", "exec 3<&0; cat <&3 &")
    assert process.wait() == 0
    assert process.communicate(b"later")[0] == b"later"


def test_job_run_without_separator_passes_options_to_command(instance):
    source = "import sys; print(*sys.argv[1:])"
    result = instance.run_cli("job", "run", "dump", sys.executable, "-c", source, "-h", "--dry-run")
    assert result.stdout == "-h --dry-run\n"


def test_job_run_home_is_file_keeps_exit_code(instance):
    instance.env["AUTOOPS_HOME"] = str(instance.home.config_file)
    command = ["-m", "autoops", "job", "run", "dump", "--", sys.executable, "-c", "exit(7)"]
    assert subprocess.run([sys.executable, *command], env=instance.env).returncode == 7


@requires_shell
def test_job_run_closed_streams_keeps_exit_code(instance):
    script = '"$0" -m autoops job run dump -- sh -c "exit 7" <&- >&- 2>&-'
    assert subprocess.run(["sh", "-c", script, sys.executable], env=instance.env).returncode == 7


def test_job_run_secret_in_command_is_not_recorded(instance):
    instance.run_cli("job", "run", "dump", "--", "dump --password=hunter2secret", exit_code=127)
    assert "hunter2secret" not in repr(read_run(instance))


def test_job_run_invalid_config_masks_secret_of_environment(instance):
    instance.write_config("[[")
    instance.env["PGPASSWORD"] = "hunter2secret"
    source = "import os; exit('rejected ' + os.environ['PGPASSWORD'])"
    instance.run_cli("job", "run", "dump", "--", sys.executable, "-c", source, exit_code=1)
    [line] = read_run(instance).last_lines
    assert "hunter2secret" not in line
