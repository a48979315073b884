import pytest

from tests.claude.stub import ApiStub, build_environment, has_client


@pytest.fixture
def api_stub(instance, tmp_path):
    """Start the API stub. The instance's commands use it, and inherit no environment variables."""
    if not has_client():
        pytest.skip("needs the client that comes with the claude extra")
    with ApiStub() as server:
        instance.env = build_environment(server.url, tmp_path / "user")
        instance.env["AUTOOPS_HOME"] = str(instance.directory)
        yield server
