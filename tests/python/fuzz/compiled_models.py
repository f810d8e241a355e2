"""Changes the graphs of compiled models, mends their checksums, and loads and runs them.

    python -m fuzz.compiled_models COUNT SEED

The models are ONNX's node tests. An error is a right answer, and a crash is not. Each change is
printed before it is tried.
"""

import copy
import random
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import onnxruntime as ort

import node_tests
import onnxruntime_ep_reprise as reprise
from compiled import Parts, branches_and_steps, compile_model, layers
from harness import ORT_ERRORS, native, open_session

ERRORS = (*ORT_ERRORS, native.NotImplemented)
CHANGES_PER_MODEL = 12
NUMBERS = (-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 4, 6, 7, 9, 10, 22, 2**31 - 1, 2**32, 2**63 - 1)


def places(tree):
    """Yield each container with each of its keys, leaving out names and where weights lie."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        if key not in ("name", "data"):
            yield tree, key
            if isinstance(tree[key], dict | list):
                yield from places(tree[key])


def change(graph, rng, operators):
    # Most changes are to what is read only once the graph has been found well formed.
    everywhere = list(places(graph))
    aim = rng.choice(("op", "version", "type", "shape", "inputs", "attributes", None))
    aimed = [(container, key) for container, key in everywhere if key == aim]
    container, key = rng.choice(aimed or everywhere)
    if isinstance(container[key], dict | list) and container[key] and rng.random() < 0.7:
        container, key = rng.choice(list(places(container[key])) or [(container, key)])
    old = container[key]
    if key == "op":
        container[key] = rng.choice(operators)
    elif key in ("type", "version"):
        container[key] = rng.randrange(1, 25)
    elif isinstance(old, int) and rng.random() < 0.8:
        container[key] = rng.choice((old - 1, old + 1, rng.choice(NUMBERS)))
    elif isinstance(old, list) and old and rng.random() < 0.7:
        old.insert(rng.randrange(len(old)), copy.deepcopy(rng.choice(old)))
        del old[rng.randrange(len(old) + 1) :]
    elif isinstance(container, list) or rng.random() < 0.5:
        del container[key]
    else:
        container[key] = rng.choice((None, [], {}, "", 0.5))
    return key, str(container)[:300]


def outcome(model, feed):
    try:
        session = open_session(
            model,
            log_severity=4,
            programCache=0,
            maxRunSeconds=2,
            memoryBudget=1 << 26,
        )
    except ERRORS:
        return "refused"
    try:
        session.run(None, feed)
    except ERRORS:
        return "failed"
    return "ran"


def sources(rng):
    """Yield names, models and feeds, without end. Few node tests have weights or bodies."""
    own = {"layers": layers(3), "branches and steps": branches_and_steps()}
    bodies = [
        name for name in node_tests.all_names() if name.startswith(("test_loop", "test_scan"))
    ]
    while True:
        name = rng.choice(rng.choices([node_tests.all_names(), bodies, list(own)], (8, 1, 1))[0])
        if name in own:
            yield name, own[name], own[name].feed()
        elif (case := node_tests.Case(name)).is_plain:
            yield name, case.path, case.data_sets()[0][0]


def try_models(count, seed):
    ort.set_default_logger_severity(4)
    rng, outcomes = random.Random(seed), Counter()
    operators = [each["name"] for each in reprise.operators()]
    for name, model, feed in islice(sources(rng), count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                parts = Parts(compile_model(model, Path(folder, "m.onnx"), True, log_severity=4))
            except (*ERRORS, FileNotFoundError):  # Some leave nothing to the device.
                continue
            data, graph = parts.data, parts.graph
            for _ in range(CHANGES_PER_MODEL):
                parts.data, parts.graph = data, copy.deepcopy(graph)
                changes = [
                    change(parts.graph, rng, operators) for _ in range(rng.choice((1, 1, 3)))
                ]
                print(name, changes, file=sys.stderr, flush=True)
                outcomes[outcome(parts.save_graph(), feed)] += 1
    print(outcomes)
    assert outcomes["refused"] > 0 and outcomes["ran"] > 0


if __name__ == "__main__":
    try_models(*map(int, sys.argv[1:]))
