"""One start: `python -m bench.first_result JOB` goes from the import to a model's first result.

It imports nothing else of the benchmark, so that the time holds every import that a user pays for.
"""

import json
import os
import resource
import sys
import time
from itertools import pairwise
from typing import Any

PHASES = ("import", "register", "session", "run")


def register(job: dict[str, Any]) -> str:
    """Load the contender's library, and return its provider's name."""
    import onnxruntime as ort

    if job["contender"] == "reprise":
        import onnxruntime_ep_reprise as reprise

        reprise.register()
        return reprise.get_ep_name()
    if not job["peer_folder"]:
        import onnxruntime_ep_webgpu as plugin

        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    return "WebGpuExecutionProvider"


def start(job: dict[str, Any]) -> dict[str, Any]:
    """Return the milliseconds of each phase and the peak of memory, and save the output."""
    marks = [time.perf_counter()]
    import numpy as np
    import onnxruntime as ort

    marks.append(time.perf_counter())
    provider = register(job)
    marks.append(time.perf_counter())
    options = ort.SessionOptions()
    options.log_severity_level = 3
    for key, value in job["entries"].items():
        options.add_session_config_entry(key, value)
    providers = [(provider, job["options"])]
    session = ort.InferenceSession(job["model"], options, providers, enable_fallback=False)
    marks.append(time.perf_counter())
    feed = dict(np.load(job["feed"]))
    fed = time.perf_counter()
    output = session.run(None, feed)[0]
    marks.append(time.perf_counter() - (fed - marks[-1]))
    if provider not in session.get_providers():
        raise RuntimeError(f"ORT did not use {provider}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    np.save(job["output"], output)
    times = {f"{name}_ms": (b - a) * 1e3 for name, (a, b) in zip(PHASES, pairwise(marks))}  # noqa: B905
    peak_bytes = peak if sys.platform == "darwin" else peak << 10
    return {"ms": sum(times.values()), **times, "peak_bytes": peak_bytes}


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    if given["contender"] == "peer":
        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        sys.path[:0] = filter(None, [given["peer_folder"]])
    print(json.dumps(start(given)))
