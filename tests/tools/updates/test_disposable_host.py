"""The updates check against a real apt."""

import pytest

from tests.support.host_checks import list_finding_kinds, run_check

pytestmark = pytest.mark.host


def test_updates_check_counts_apt_updates_without_writing(host):
    downgrade_command = (
        "sed -i '/^Package: {}$/,/^$/s/^Version: .*/Version: 0/' /var/lib/dpkg/status"
    )
    host.run_shell("touch /var/lib/apt/lists/*Release; touch /tmp/before")
    assert run_check(host, "updates")["summary"] == "up to date"
    assert host.run_shell("find /var/lib/apt /var/cache/apt /var/log/apt -newer /tmp/before") == ""
    host.run_shell(
        f"{downgrade_command.format('zstd')}; {downgrade_command.format('sudo')};"
        " apt-mark hold sudo"
    )
    host.run_shell("touch /run/reboot-required; echo libc6 > /run/reboot-required.pkgs")
    report = run_check(host, "updates")
    assert [package["name"] for package in report["details"]["packages"]] == ["zstd"]
    assert report["details"]["held"] == ["sudo"]
    assert "reboot_needed" in list_finding_kinds(report)
    host.run_shell("find /var/lib/apt -exec touch -h -d '30 days ago' {} +")
    proxy_options = [
        f"-oAcquire::{scheme}::Proxy=http://127.0.0.1:9" for scheme in ("http", "https")
    ]
    host.run("apt-get", "-oAcquire::Retries=0", *proxy_options, "update", exit_code=None)
    assert run_check(host, "updates")["details"]["pending"] is None
