import pytest

from autoops.host import ramdisk


@pytest.fixture
def instance(instance):
    """Unmount the canary disk after a test that fails during a drill."""
    yield instance
    for disk in instance.home.drills_dir.glob("*/disk"):
        ramdisk.unmount(disk)
