"""Watches the jobs that cron, systemd or the Task Scheduler runs. It never starts one."""
