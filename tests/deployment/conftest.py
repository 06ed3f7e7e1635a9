import pytest
from deployment_support import ControlLoopHarness


def pytest_configure(config):
    config.addinivalue_line("markers", "ros: needs ROS 2 in the network namespace that .ci/deploy creates")


@pytest.fixture
def harness():
    return ControlLoopHarness()
