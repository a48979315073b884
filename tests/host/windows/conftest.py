import os

import pytest

from tests.host.windows.service_support import SampleWindowsService


@pytest.fixture
def create_service(tmp_path):
    """Return a factory for real services, which are deleted when the test ends."""
    services = []

    def create(dependencies=()):
        services.append(
            SampleWindowsService(f"AutoopsSample{os.urandom(3).hex()}", tmp_path, dependencies)
        )
        return services[-1]

    yield create
    for service in reversed(services):
        service.remove()
