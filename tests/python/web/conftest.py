import pytest

import web_hosts


@pytest.fixture(scope="session")
def chromium():
    with web_hosts.opened("chromium") as host:
        yield host


@pytest.fixture(scope="session")
def node():
    with web_hosts.opened("node") as host:
        yield host


@pytest.fixture(params=["chromium", "node"])
def host(request):
    return request.getfixturevalue(request.param)
