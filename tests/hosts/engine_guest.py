"""The interface through which a test controls a host with a container engine."""

import json

from tests.hosts.engines import TEST_IMAGE
from tests.hosts.guest import LinuxGuest


class EngineGuest(LinuxGuest):
    """A `LinuxGuest` without systemd. DOCKER_HOST names the engine's socket, also for Podman."""

    def run_docker(self, *arguments, **options):
        """Run the Docker CLI and return its stripped stdout."""
        return self.get_output("docker", *arguments, **options)

    def start_container(self, name, *run_options, script="exec sleep 9999"):
        """Start a container that runs `script` on the host's network, and return its id."""
        defaults = ("--detach", "--network=host", "--stop-timeout=1", f"--name={name}")
        return self.run_docker("run", *defaults, *run_options, TEST_IMAGE, "sh", "-c", script)

    def inspect_container(self, name):
        return json.loads(self.run_docker("container", "inspect", name))[0]

    def write_compose_file(self, project, services):
        """Write a project's Compose file. `services` maps each name to its non-default keys."""
        defaults = {
            "image": TEST_IMAGE,
            "command": ["sleep", "9999"],
            "network_mode": "host",
            "stop_grace_period": "1s",
        }
        document = {"services": {name: defaults | keys for name, keys in services.items()}}
        self.write_file(f"/srv/{project}/compose.yaml", json.dumps(document))

    def run_compose(self, project, *arguments, **options):
        """Run `docker compose` on the file from `write_compose_file`."""
        return self.run_docker("compose", *arguments, cwd=f"/srv/{project}", **options)

    def start_engine(self):
        self.machine.start_engine()

    def stop_engine(self, signal_name="TERM"):
        """Stop the engine. On SIGTERM, Docker stops its containers first; Podman does not."""
        self.machine.stop_engine(signal_name)
