"""Runs the Windows-only tests in Wine, and verifies that Wine's API stubs never report OK."""

import pytest

from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML

pytestmark = [pytest.mark.wine, pytest.mark.timeout(600)]

HOME_ARGUMENTS = ("--home", r"C:\home")


@pytest.mark.parametrize(
    "test_selector",
    [
        "test_scm.py",
        "test_daemons.py",
        "test_watchdog.py",
        "test_tasks.py::test_task_command_without_streams_propagates_exit_code",
    ],
)
def test_windows_only_tests_pass_without_skips(wine, test_selector):
    assert "skipped" not in wine.run_pytest(f"tests/host/windows/{test_selector}", timeout_s=550)


def test_drills_pass_without_residue(wine):
    """Wine measures no other process's CPU, trims no file, and deletes many files too slowly."""
    drills = [
        *("control", "stress_memory", "fill_disk", "kill_service", "tamper_files"),
        *("inject_log_errors", "hang_service", "crash_loop", "break_config"),
        *("open_port", "corrupt_backup"),
    ]
    wine.to_outer_path(HOME_ARGUMENTS[1]).mkdir()
    (wine.to_outer_path(HOME_ARGUMENTS[1]) / "autoops.toml").write_text(RELAXED_THRESHOLDS_TOML)

    results = wine.run_json(
        *HOME_ARGUMENTS, "drill", *drills, "hold_deleted_file", exit_code=None, timeout_s=550
    )
    # On a loaded machine, Wine has once taken past the drill's limit to verify this restart.
    if results[1]["outcome"] == "unrepaired" and "is verifying" in results[1]["reason"]:
        [results[1]] = wine.run_json(*HOME_ARGUMENTS, "drill", "stress_memory", exit_code=None)

    assert [(result["fault"], result["outcome"], result["clean"]) for result in results] == [
        *((name, "passed", True) for name in drills),
        ("hold_deleted_file", "skipped", True),
    ], "\n".join(
        f"{result['fault']}, detected after {result['detect_s']} s: {result['reason']}"
        for result in results
    )
    assert not (wine.to_outer_path(HOME_ARGUMENTS[1]) / "drills").exists()


def test_wine_api_stubs_report_unknown(wine):
    logs = wine.run_json("check", exit_code=None)["checks"]["logs"]
    steps = wine.run_json("cycle", "infra", exit_code=None)["steps"]
    install_result = wine.run_cli("install", exit_code=1)

    results = (logs, steps["check-updates"], steps["check-firewall"])
    assert [result["status"] for result in results] == ["UNKNOWN"] * 3
    assert "cannot connect to the Task Scheduler" in " ".join(install_result.stdout.split())
    assert not wine.to_outer_path(r"C:\Program Files\autoops-service").exists()


def test_copied_interpreter_runs_from_its_own_files(wine):
    script = """
        import subprocess
        from pathlib import Path
        from autoops.host import interpreter

        prefix = Path("C:/Copy")
        prefix.mkdir()
        report = "import ssl, sqlite3, sys; print(sys.base_prefix, ssl.__file__)"
        subprocess.run([interpreter.copy_interpreter(prefix), "-Ic", report], check=True)
    """
    assert wine.run_python(script).split() == [r"C:\Copy", r"C:\Copy\Lib\ssl.py"]
