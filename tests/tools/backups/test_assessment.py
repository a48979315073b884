"""Which versions are suspect, and that routine changes are not."""

import base64
import gzip
import os
import platform
import random
import shutil
import string
import subprocess
from collections import Counter

import pytest

from autoops.admin import overrides
from autoops.reporting import metrics
from autoops.reporting.overview import build_overview
from autoops.tools.backups import job_state
from autoops.tools.backups.profiler import NameSampler
from autoops.web import view_models
from tests.tools.backups.trees import (
    clear_directory,
    read_files,
    strip_assessments,
    write_documents,
)


def encrypt_files(paths, suffix="", encrypt=lambda data: os.urandom(len(data))):
    for path in list(paths):
        data = encrypt(path.read_bytes())
        path.unlink()
        path.with_name(path.name + suffix).write_bytes(data)


def build_dump(line_count=5000):
    return "".join(f"INSERT INTO t VALUES ({random.random()});\n" for _ in range(line_count))


DATA_LOSS_SCENARIOS = {
    "emptied": (clear_directory, "backup_shrank"),
    "truncated": (lambda d: [p.write_text("") for p in d.glob("*.txt")], "backup_shrank"),
    "encrypted in place": (lambda d: encrypt_files(d.glob("*.txt")), "backup_replaced"),
    "encrypted and renamed": (lambda d: encrypt_files(d.glob("*.txt"), ".x"), "backup_replaced"),
    "encrypted to base64": (
        lambda d: encrypt_files(
            d.glob("*.txt"), "", lambda b: base64.b64encode(os.urandom(len(b)))
        ),
        "backup_replaced",
    ),
    "zipped and renamed": (
        lambda d: encrypt_files(d.glob("*.txt"), ".gz", lambda b: gzip.compress(b, 0)),
        "backup_replaced",
    ),
    "wiped": (
        lambda d: encrypt_files(d.glob("*.txt"), "", lambda b: bytes(len(b))),
        "backup_replaced",
    ),
    "other files": (
        lambda d: (clear_directory(d), write_documents(d, 30, "invoice")),
        "backup_replaced",
    ),
}


@pytest.mark.parametrize("scenario", DATA_LOSS_SCENARIOS)
def test_data_loss_stays_suspect_and_retains_last_good_version(job, scenario):
    lose_data, kind = DATA_LOSS_SCENARIOS[scenario]
    job.configure(keep=1)
    write_documents(job.source, 30)
    job.create_backup()
    expected = read_files(job.source)
    lose_data(job.source)
    assert job.create_backup().data["outcome"] == "doubted"
    assert job.create_backup().data["outcome"] == "doubted"
    (job.source / "note").write_text("pay")
    assert job.create_backup().data["outcome"] == "doubted"
    assert (job.get_finding().kind, job.list_states()) == (kind, ["complete", "doubted"])
    assert "was not used (doubted" in job.restore_into_empty_directory().detail
    assert read_files(job.restored_source) == expected


def test_rebuilt_host_with_empty_source_restores_previous_version(any_job, monkeypatch):
    write_documents(any_job.source, 20)
    any_job.create_backup()
    expected = read_files(any_job.source)
    clear_directory(any_job.source)
    (any_job.source / "index.html").write_text("It works")
    any_job.instance.delete_state()
    monkeypatch.setattr(platform, "node", lambda: "rebuilt")
    assert any_job.create_backup().data["outcome"] == "doubted"
    any_job.instance.delete_state()
    assert any_job.list_states() == ["complete", "doubted"]
    any_job.restore_into_empty_directory()
    assert read_files(any_job.restored_source) == expected


def test_suspect_run_exits_3_and_is_never_reported_as_good(job):
    (job.source / "dump.sql").write_text(build_dump())
    job.create_backup()
    job.instance.run_cli("cycle", "monitoring", exit_code=None)
    (job.source / "dump.sql").write_text("")
    assert job.instance.run_json("backup", "site", exit_code=3)["outcome"] == "doubted"
    assert [v["latest"] for v in job.instance.run_json("restore", "site")] == [True, False]
    ctx = job.create_context()
    samples = {
        f.name: f.samples[0].value
        for f in metrics.collect_metric_families(ctx)
        if "backup" in f.name
    }
    assert samples["autoops_backup_complete"] == 0
    assert samples["autoops_backup_source_bytes"] > 100_000
    assert [
        row.last_run.outcome for row in view_models.build_backup_rows(ctx, build_overview(ctx))
    ] == ["doubted"]


def test_empty_first_version_is_not_default(job):
    clear_directory(job.source)
    assert job.create_backup().data["outcome"] == "doubted"
    assert "name a --version" in job.restore_in_process().detail
    assert job.create_backup(accept_sources=True).data["outcome"] == "complete"
    assert job.run_routine()["trial-restore"].result == "unneeded"


@pytest.mark.parametrize("remaining_content", ["", "-- PostgreSQL database dump\n"])
def test_truncated_dump_among_several_is_suspect(job, remaining_content):
    for name in "abc":
        (job.source / f"{name}.sql").write_text(build_dump())
    job.create_backup()
    (job.source / "b.sql").write_text(remaining_content)
    assert "b.sql shrank" in job.create_backup().data["doubt"]


def test_truncated_small_dump_is_suspect(job):
    (job.source / "uploads.csv").write_text(build_dump())
    (job.source / "shop.sql").write_text(build_dump(200))
    job.create_backup()
    (job.source / "shop.sql").write_text("")
    assert "shop.sql shrank" in job.create_backup().data["doubt"]


def test_nested_source_is_assessed_separately(job):
    write_documents(job.source, 20)
    job.configure(sources=[job.source, job.source / "sub"])
    assert job.create_backup().data["files"] == 22
    clear_directory(job.source / "sub")
    assert "sub shrank" in job.create_backup().data["doubt"]


def test_encrypted_single_dump_is_suspect(job):
    job.configure(sources=[dump_path := job.source / "dump.sql.gz"])
    dump_path.write_bytes(gzip.compress(build_dump().encode()))
    job.create_backup()
    encrypt_files([dump_path])
    assert job.create_backup().data["outcome"] == "doubted"


@pytest.mark.parametrize(("file_count", "encrypted_count"), [(1, 1), (6, 6), (200, 150)])
def test_encrypted_and_renamed_opaque_files_are_suspect(job, file_count, encrypted_count):
    clear_directory(job.source)
    paths = [job.source / f"part{index}.bin" for index in range(file_count)]
    for index, path in enumerate(paths):
        path.write_bytes(random.Random(index).randbytes(500))
    job.create_backup()
    encrypt_files(paths[:encrypted_count], ".locked")
    assert "replaced" in job.create_backup().data["doubt"]


def test_encrypted_log_source_is_suspect(job):
    write_documents(logs := job.source / "logs", 20)
    job.create_backup()
    encrypt_files(logs.iterdir(), ".locked")
    assert "look encrypted" in job.create_backup().data["doubt"]


def test_gradual_shrink_is_suspect_before_first_version_is_pruned(job):
    job.configure(keep=2)
    write_documents(job.source, 50)
    first_version, outcomes = job.create_backup().data["version"], []
    for _ in range(6):
        for path in sorted(job.source.glob("*.txt"))[:5]:
            path.unlink()
        outcomes.append(job.create_backup().data["outcome"])
    assert outcomes == ["complete"] * 5 + ["doubted"]
    assert job.restore_into_empty_directory(version=first_version).data["files"] == 52


def test_gradual_encryption_becomes_suspect(job):
    write_documents(job.source, 40)
    outcomes = [job.create_backup().data["outcome"]]
    for start in range(0, 32, 8):
        encrypt_files(sorted(job.source.glob("*.txt"))[start : start + 8])
        outcomes.append(job.create_backup().data["outcome"])
    assert outcomes == ["complete"] * 3 + ["doubted"] * 2


def test_missing_source_retains_last_partial_version_containing_it(job, tmp_path):
    write_documents(second_source := tmp_path / "second", 3)
    job.configure(keep=1, sources=[job.source, second_source, tmp_path / "never"])
    version = job.create_backup().data["version"]
    shutil.rmtree(second_source)
    assert [job.create_backup().data["outcome"] for _ in range(3)] == ["partial"] * 3
    assert [e.version.id for e in job.list_versions() if e.is_default] == [version]


def test_missing_mount_is_suspect_until_remounted(job, mount_tmpfs, tmp_path):
    write_documents(job.source, 30)
    mount_tmpfs(volume := tmp_path / "volume")
    write_documents(volume, 2)
    (uploads := job.source / "uploads").mkdir()
    subprocess.check_call(["mount", "--bind", volume, uploads])
    job.create_backup()
    subprocess.check_call(["umount", uploads])
    job.instance.delete_state()
    assert str(uploads) in job.create_backup().data["doubt"]
    assert job.get_finding().kind == "backup_mount_missing"
    subprocess.check_call(["mount", "--bind", volume, uploads])
    assert (job.create_backup().data["outcome"], job.get_finding()) == ("complete", None)


@pytest.mark.parametrize("is_restored", [False, True])
def test_rebuilt_host_without_mount_is_suspect_until_files_are_restored(
    job, mount_tmpfs, monkeypatch, is_restored
):
    write_documents(job.source, 6)
    mount_tmpfs(uploads := job.source / "uploads")
    write_documents(uploads, 3)
    job.create_backup()
    subprocess.check_call(["umount", uploads])
    write_documents(uploads, 3 if is_restored else 0)
    job.instance.delete_state()
    monkeypatch.setattr(platform, "node", lambda: "rebuilt")
    assert job.create_backup().data["outcome"] == ("complete" if is_restored else "doubted")


def test_acceptance_is_persisted_in_destination_by_next_run(job):
    write_documents(job.source, 20)
    job.create_backup()
    encrypt_files(job.source.glob("*.txt"))
    accepted_version = job.create_backup().data["version"]
    overrides.accept(job.create_context(), "site")
    assert job.get_finding() is None
    assert job.restore_into_empty_directory().data["version"] == accepted_version
    job.create_backup()
    job.instance.delete_state()
    assert job.create_backup().data["outcome"] == "complete"


def test_unrecorded_version_sets_baseline(job):
    job.create_backup()
    ctx = job.create_context()
    stale_state = job_state.load(ctx, ctx.config.backups[0])
    write_documents(job.source / "new", 20)
    newer_version = job.create_backup().data["version"]
    job_state.save(ctx, ctx.config.backups[0], stale_state)
    assert job.restore_into_empty_directory().data["version"] == newer_version
    shutil.rmtree(job.source / "new")
    assert job.create_backup().data["outcome"] == "doubted"


@pytest.mark.parametrize("scenario", ["emptied", "truncated", "encrypted and renamed"])
def test_legacy_versions_are_assessed_from_history(job, scenario):
    write_documents(job.source, 30)
    good_version = job.create_backup().data["version"]
    DATA_LOSS_SCENARIOS[scenario][0](job.source)
    job.create_backup()
    strip_assessments(job)
    assert job.list_states() == ["complete", "doubted"]
    assert job.create_backup().data["outcome"] == "doubted"
    assert job.restore_into_empty_directory().data["version"] == good_version


def test_legacy_multi_source_versions_are_assessed_by_total_size(job, tmp_path):
    (dump_path := tmp_path / "dump.sql").write_text(build_dump())
    job.configure(sources=[job.source, dump_path])
    job.create_backup()
    dump_path.write_text("-- empty")
    job.create_backup()
    strip_assessments(job)
    assert job.list_states() == ["complete", "doubted"]
    assert job.create_backup().data["outcome"] == "doubted"
    job.configure(sources=[tmp_path / "other", tmp_path / "paths"])
    assert job.list_states()[0] == "complete"


def rotate_logs(source, day):
    if (log := source / "app.log").exists() and day % 2:
        (source / f"app.log-{day}.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_text("GET / 200\n" * (1 if day % 2 else 50_000))


def write_dated_dumps(source, day):
    clear_directory(source)
    for index in range(12):
        compressed_dump = gzip.compress(build_dump(100).encode())
        (source / f"table{index}-2027-01-{day + 8:02}.sql.gz").write_bytes(compressed_dump)


def deploy_release(source, day):
    clear_directory(source)
    write_documents(release := source / f"release-{day}", 6)
    for index in range(20):
        (release / f"chunk{index}.{os.urandom(8).hex()}.js").write_text(build_dump(20))


def edit_tiny_source(source, day):
    clear_directory(source)
    for index in range(1 if day % 2 else 4):
        (source / f"{day}-{index}").write_bytes(os.urandom(30) if day % 2 else b"text " * 90)


def replace_sessions(source, day):
    clear_directory(source)
    rng = random.Random(day)
    for index in range(30):
        key = "".join(rng.choices(string.ascii_lowercase + string.digits, k=26))
        (source / f"sess_{key}").write_text(f"user={index}")


ROUTINE_CHANGES = [
    replace_sessions,
    rotate_logs,
    write_dated_dumps,
    deploy_release,
    edit_tiny_source,
    lambda source, _: (source / "dump.sql").write_text(build_dump()),
    lambda source, _: (source / "dump.gpg").write_bytes(os.urandom(100_000)),
    lambda source, day: [
        (source / f"{day}-{n}.gpg").write_bytes(os.urandom(999)) for n in range(9)
    ],
]


@pytest.mark.parametrize("apply_change", ROUTINE_CHANGES)
def test_routine_change_is_not_suspect(job, apply_change):
    job.configure(keep=1)
    for day in range(4):
        apply_change(job.source, day)
        assert job.create_backup().data["doubt"] == ""
    assert (job.get_finding(), job.list_states()) == (None, ["complete"])


def test_sampler_distributes_samples_evenly_over_periodic_names():
    sampler = NameSampler()
    for index in range(4000):
        sampler.add_name(f"name{index % 4}")
    counts = Counter(sampler.names)
    assert len(counts) == 4
    assert all(count * sampler.stride == pytest.approx(1000, rel=0.3) for count in counts.values())


def test_destination_on_source_filesystem_is_reported_until_accepted(job):
    assert job.create_backup().result == "done"
    [finding] = job.list_findings()
    assert (finding.kind, finding.subject) == ("backup_same_filesystem", "site:destination")
    overrides.accept(job.create_context(), finding.subject)
    job.create_backup()
    assert not job.list_findings()


def test_destination_back_on_source_filesystem_is_reported_again(job, mount_tmpfs):
    job.create_backup()
    overrides.accept(job.create_context(), "site")
    mount_tmpfs(job.destination)
    (job.destination / ".autoops-backups").touch()
    job.create_backup()
    assert "backup_same_filesystem" not in [finding.kind for finding in job.list_findings()]
    subprocess.check_call(["umount", job.destination])
    assert "backup_same_filesystem" in [finding.kind for finding in job.list_findings()]
