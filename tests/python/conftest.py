"""Settings that every test module shares."""

import os
import random
import tempfile

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The user's own tuning file would change the tiles that the tests expect.
CACHE = tempfile.TemporaryDirectory()
os.environ["REPRISE_CACHE_DIR"] = CACHE.name
# Else compiling a model would make a key in the user's home.
os.environ["REPRISE_MODEL_KEY"] = "the key of the tests, which is no secret"
pytest.register_assert_rewrite("harness", "node_tests", "samples")

# These build wheels or need other systems' programs, and have stages of their own.
collect_ignore = ["install", "platforms", "web"]
NODE_TESTS = "::test_node["


def pytest_addoption(parser):
    parser.addoption(
        "--limits", choices=["baseline", "minimum"], help="open every session with these limits"
    )
    parser.addoption(
        "--unoptimised", action="store_true", help="turn ONNX Runtime's graph optimiser off"
    )
    parser.addoption(
        "--web",
        choices=["chromium", "node"],
        help="take the results of `run` from the npm package, in this host",
    )
    parser.addoption(
        "--some-cases",
        action="store_true",
        help="run a seeded third of each test's cases; of one marked `sampled`, the first",
    )
    parser.addoption("--share", metavar="K/N", help="run the Kth of N equal, seeded shares")
    parser.addoption(
        "--conformance",
        default="all",
        metavar="COUNT",
        help="run a seeded sample of ONNX's node tests, of this size; or all",
    )


def pytest_configure(config):
    import harness

    harness.OPTIMISED = not config.getoption("unoptimised")
    if config.getoption("limits"):
        harness.DEFAULT_OPTIONS["limits"] = config.getoption("limits")


def spare_cases(items):
    tests = {}
    for item in items:
        if NODE_TESTS not in item.nodeid and not item.get_closest_marker("full"):
            tests.setdefault(item.nodeid.partition("[")[0], []).append(item)
    for first, *others in tests.values():
        kept = 0 if first.get_closest_marker("sampled") else len(others) // 3
        yield from random.Random(0).sample(others, len(others) - kept)


def pytest_collection_modifyitems(config, items):
    left_out = set()
    if (count := config.getoption("conformance")) != "all":
        cases = [item for item in items if NODE_TESTS in item.nodeid]
        left_out.update(random.Random(0).sample(cases, max(len(cases) - int(count), 0)))
    if config.getoption("some_cases"):
        left_out.update(spare_cases(items))
    if share := config.getoption("share"):
        number, shares = map(int, share.split("/"))
        shuffled = random.Random(0).sample(items, len(items))
        left_out.update(set(items) - set(shuffled[number - 1 :: shares]))
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=list(left_out))


@pytest.fixture(scope="session", autouse=True)
def results_from_the_web(pytestconfig):
    if not (name := pytestconfig.getoption("web")):
        yield
        return
    import harness
    import web_hosts

    with web_hosts.opened(name) as host:
        harness.WEB_HOST = host
        yield


@pytest.fixture(autouse=True)
def default_log_level():
    """Under Python a provider warns through the process's logger, which the commands silence."""
    import onnxruntime as ort

    ort.set_default_logger_severity(2)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    import wrapped_driver

    return wrapped_driver.build(tmp_path_factory.mktemp("driver"))
