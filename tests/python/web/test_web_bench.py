"""The package's benchmark at its smoke size. No time is asserted."""

import sys

import pytest

from tools.process import run


@pytest.mark.full
def test_it_runs_both_libraries_and_counts_their_calls(tmp_path):
    flags = ("--smoke", "--seconds", "0.01", "--cache", tmp_path, "--workloads", "mlp", "1b-decode")
    table = run(sys.executable, "-m", "bench.web", *flags, capture=True)
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
    dispatches = {(row[0], row[1]): int(row[5]) for row in rows[2:] if len(row) == 8}
    for name in ("mlp", "1b-decode"):
        assert 0 < dispatches[name, "reprise"] <= dispatches[name, "peer"]
