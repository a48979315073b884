"""The configured jobs, and the built-in one."""

from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.context import Context
from autoops.errors import ConfigError
from autoops.model import Target, TargetKind


def list_jobs(ctx: Context) -> tuple[BackupConfig, ...]:
    """Return all jobs. The built-in job is last, so that it saves the records of the others."""
    if any(job.name.casefold() == BUILTIN_JOB_NAME for job in ctx.config.backups):
        raise ConfigError(
            f'[[backup]] "{BUILTIN_JOB_NAME}" is the name of the built-in job; choose another'
        )
    return (*ctx.config.backups, _build_builtin_job(ctx))


def get_job(ctx: Context, name: str) -> BackupConfig:
    jobs = list_jobs(ctx)
    for job in jobs:
        if job.name.casefold() == name.casefold():
            return job
    job_names = ", ".join(job.name for job in jobs)
    raise ConfigError(
        f'unknown backup job "{name}"; the jobs in {ctx.home.config_file} are: {job_names}'
    )


def get_job_target(job: BackupConfig) -> Target:
    return Target.create(TargetKind.BACKUP, job.name)


def get_job_targets(job: BackupConfig) -> tuple[Target, ...]:
    """Cover only the job's files, so that a long backup does not block a cleanup of the rest."""
    if not job.destination:
        return (get_job_target(job),)
    return (get_job_target(job), Target.for_path(job.destination / f"{job.name}-*"))


def _build_builtin_job(ctx: Context) -> BackupConfig:
    home = ctx.home
    config_path = home.config_file if home.config_dir == home.data_dir else home.config_dir
    existing_paths = [
        path for path in (config_path, ctx.config.claude.workspace) if path and path.exists()
    ]
    return BackupConfig(
        BUILTIN_JOB_NAME, (*existing_paths, home.state_dir), destination=home.backups_dir
    )
