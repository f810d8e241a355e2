"""Runs a case on the device, and says whose fault a difference is."""

from dataclasses import dataclass, replace

import numpy as np
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

import onnxruntime_ep_reprise as reprise

from . import oracle

FAILURES = ("wrong", "error", "crash", "hang")

# One pair of shadows screens nodes cheaply. A difference is believed only after this many.
_THOROUGH_PAIRS = 16


@dataclass(frozen=True)
class Verdict:
    """`kind` is one of FAILURES, or:

    passed           every run matched, wholly on the device
    partly on cpu    every run matched, but the provider declined `detail`
    cpu is wrong     the device differs from the CPU provider, and matches ONNX's NumPy evaluator
    ort is wrong     ORT itself refuses the graph, or its rewrites break it on the CPU too
    ill-conditioned  the graph is no fair test
    """

    kind: str
    detail: str = ""

    @property
    def failed(self):
        return self.kind in FAILURES


def device_operators():
    names = (f"{each['domain']}:{each['name']}" for each in reprise.operators())
    return frozenset(name.removeprefix("ai.onnx:").removeprefix(":") for name in names)


def _open(case, allow_cpu):
    reprise.register()
    settings = oracle.session_options(case.ort_optimises)
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not allow_cpu)))
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    provider = (reprise.get_ep_name(), {"poisonScratch": "1", **case.options})
    model = case.proto().SerializeToString()
    session = ort.InferenceSession(model, settings, [provider], enable_fallback=False)
    assert session.get_providers()[0] == reprise.get_ep_name()
    return session


def run_on_device(case):
    """The outputs of each run, and the operators that the provider declined."""
    try:
        session = _open(case, allow_cpu=False)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" not in str(error):
            raise
        session = _open(case, allow_cpu=True)
    declined = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != reprise.get_ep_name()
        for node in part.get_nodes()
    }
    return [session.run(None, feed) for feed in case.feeds], sorted(declined)


def difference(case, values, results, expected=None):
    """Describe the first output of `results` that is not as expected, or return None."""
    for run, outputs in enumerate(results):
        for index, (name, ours) in enumerate(zip(case.outputs, outputs, strict=True)):
            dtype, where = values[name].dtype, f"run {run}, {name}"
            wanted = np.asarray(expected[run][index]) if expected else values[name].runs[run]
            if (ours.dtype, ours.shape) != (dtype, wanted.shape):
                return f"{where}: {ours.dtype}{ours.shape} for {dtype}{wanted.shape}"
            excess = oracle.excess(ours, wanted, dtype)
            if (excess > 1).any():
                at = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
                count = f"{(excess > 1).sum()} of {dtype}{ours.shape} differ"
                return f"{where}: {count}; at {at}, {ours[at]} for {wanted[at]}"
    return None


def _numpy_agrees(case, values, results):
    def widened(tensors):
        return {name: oracle.widen(array) for name, array in tensors.items()}

    wide = replace(
        case,
        nodes=[oracle.widen_node(node) for node in case.nodes],
        constants=widened(case.constants),
        feeds=[widened(feed) for feed in case.feeds],
    )
    try:
        evaluator = ReferenceEvaluator(wide.proto())
        with np.errstate(all="ignore"):
            expected = [evaluator.run(None, feed) for feed in wide.feeds]
    except Exception:  # It lacks some operators and attributes, and then has no opinion.
        return False
    return difference(case, values, results, expected) is None


def _fails_without_reprise(case, values):
    try:
        session = oracle.cpu_session(case.proto(), case.ort_optimises)
        results = [session.run(None, feed) for feed in case.feeds]
    except Exception as error:
        # The CPU provider has few f16 kernels, which is no fault of the graph's.
        return "NOT_IMPLEMENTED" not in str(error)
    return case.ort_optimises and difference(case, values, results) is not None


def judge(case):
    try:
        values = oracle.evaluate(case, pairs=0)
    except oracle.Rejected as reason:
        return Verdict("ill-conditioned", str(reason))
    try:
        results, declined = run_on_device(case)
    except Exception as error:  # ORT's exceptions share no narrower base.
        kind = "ort is wrong" if _fails_without_reprise(case, values) else "error"
        return Verdict(kind, str(error))
    problem = difference(case, values, results)
    if problem is None:
        return Verdict("partly on cpu", " ".join(declined)) if declined else Verdict("passed")
    try:
        oracle.evaluate(case, _THOROUGH_PAIRS)
    except oracle.Rejected:
        return Verdict("ill-conditioned", problem)
    if _numpy_agrees(case, values, results):
        return Verdict("cpu is wrong", problem)
    return Verdict("ort is wrong" if _fails_without_reprise(case, values) else "wrong", problem)


def fused_and_unfused(case):
    return case, replace(case, options=case.options | {"fusion": "0"})
