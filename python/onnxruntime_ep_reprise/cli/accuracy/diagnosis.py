"""Says why the device and the CPU provider differ, and what reduced precision costs."""

import argparse
import itertools
import math
from collections.abc import Sequence

from .. import comparison, model, progress
from ..arguments import changed
from ..divergence import Search
from ..pieces import Whole
from ..report import Record, Report, table
from .analysis import Analysis, Cost
from .errors import error, rounding, worst_error
from .float64 import RANDOM, Evaluator, Values

# An error is not explained by another that is this many times smaller.
_MARGIN = 8
_FAULT = "a fault of Reprise or of the driver"


class Diagnosis:
    def __init__(
        self,
        arguments: argparse.Namespace,
        whole: Whole,
        search: Search,
        feeds: Values,
        on_cpu: Values,
    ) -> None:
        """`on_cpu` has the CPU provider's outputs."""
        self._arguments, self._whole, self._search = arguments, whole, search
        self._feeds, self._on_cpu = feeds, on_cpu
        self._evaluator = evaluator = Evaluator(whole, search.trace)
        self._exact = dict(search.trace)
        for number in progress.over(evaluator.numbers, "evaluating in float64", "node"):
            self._exact |= evaluator.run(number, evaluator.operands(number, self._exact))

    def report(self, ours: Values, failing: Sequence[str]) -> Report:
        """`ours` has the device's outputs, of which `failing` differ from the CPU's."""
        whole, exact, cpu = self._whole, self._exact, self._search.trace
        names = [name for name in whole.outputs if name in exact and name in ours]
        judged = [name for name in names if name in failing]
        analysis = self._analyse(self._arguments, judged or names)
        costs, complete = analysis.costs()
        cause, verdict, culprit = None, None, None
        if judged:
            cause, verdict, culprit = self._cause(self._arguments, ours, judged, analysis, costs)

        record: Record = {
            "outputs": [
                {
                    "name": n,
                    "error": error(ours[n], exact[n]),
                    "cpu_error": error(self._on_cpu[n], exact[n]),
                }
                for n in names
            ],
            "unfused_error": analysis.error,
            "growth": [
                whole.identify(each.node)
                | {"error_in": each.error_in, "error": each.error, "factor": each.factor}
                | {"own_error": analysis.own_errors[each.node]}
                | {"cpu_error": worst_error(cpu, exact, self._evaluator.outputs(each.node))}
                for each in analysis.growth()
            ],
            "costs": [
                whole.identify(each.node)
                | {"own_error": analysis.own_errors[each.node], "cost": each.cost}
                for each in costs
            ],
            "costs_complete": complete,
            "in_float32": [whole.identify(n) for n in sorted(self._evaluator.in_float32)],
            "cause": cause,
            "node": None if culprit is None else whole.name(culprit),
            "problem": None,
        }
        return Report({"float64": _without_infinity(record)}, _lines(record, verdict))

    def _analyse(self, arguments: argparse.Namespace, outputs: Sequence[str]) -> Analysis:
        search = self._search
        if arguments is not self._arguments:
            search = Search(arguments, self._whole, self._feeds, search.tolerance)
        device = {**self._search.trace, **search.device_trace}
        return Analysis(self._evaluator, self._exact, device, outputs)

    def _cause(
        self,
        arguments: argparse.Namespace,
        outputs: Values,
        names: Sequence[str],
        analysis: Analysis,
        costs: Sequence[Cost],
    ) -> tuple[str, str, int | None]:
        """Its name in the JSON, a sentence, and the node to blame."""
        whole, tolerance = self._whole, self._search.tolerance
        ours, cpu = (worst_error(each, self._exact, names) for each in (outputs, self._on_cpu))
        if ours <= tolerance and ours < cpu:
            return "cpu", "the device agrees with float64, and the CPU provider is off", None
        for each in costs:
            if whole.nodes[each.node].op_type in RANDOM:
                return "random", f"{self._named(each.node)} draws random numbers", each.node

        reduced = comparison.reduces_precision(arguments)
        for number in itertools.chain((each.node for each in costs), analysis.least_exact()):
            own = analysis.own_errors[number]
            on_cpu, by_rounding = analysis.allowed_error(number, reduced)
            if own > _MARGIN * max(on_cpu, by_rounding):
                sizes = f"is off by {own:.1e} on the device, and by {on_cpu:.1e} on the CPU"
                return (
                    "fault",
                    f"{_FAULT}. On the same operands, {self._named(number)} {sizes}",
                    number,
                )
        is_rounding = ours <= _MARGIN * cpu or ours <= 2 * analysis.rounding_error(reduced)
        if not is_rounding and ours > _MARGIN * analysis.error:
            return "fault", f"{_FAULT}. Without fusion the error is {analysis.error:.1e}", None

        costliest = costs[0].node if costs else None
        if reduced:
            plain = changed(arguments, option=[*arguments.option, ("precision", "f32")])
            in_f32, _ = model.DeviceSession(plain).timed_run(self._feeds)
            left = worst_error(in_f32, self._exact, names)
            if left > tolerance and _MARGIN * left >= ours:
                analysis = self._analyse(plain, names)
                return self._cause(plain, in_f32, names, analysis, analysis.costs()[0])
            verdict = f"reduced precision. With precision=f32 the error is {left:.1e}"
            return "precision", verdict, costliest
        if not is_rounding and not costs:
            return "unknown", "none. No node is at fault, yet rounding explains too little", None
        if ours <= _MARGIN * rounding((outputs[name] for name in names), reduced=False):
            return "tolerance", "ordinary rounding, which the tolerance does not allow for", None
        if whole.uses_float16():
            verdict = "the model's float16. No costly node is off by more than its rounding"
            return "precision", verdict, costliest
        verdict = "the model is ill-conditioned at these inputs: it magnifies ordinary rounding"
        return "ill-conditioned", verdict, costliest

    def _named(self, number: int) -> str:
        return "node '{node}' ({op})".format(**self._whole.identify(number))


def _without_infinity(value: object) -> object:
    """JSON has none."""
    if isinstance(value, dict):
        return {key: _without_infinity(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_infinity, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _lines(record: Record, verdict: str | None) -> list[str]:
    def rows(key: str, **columns: str) -> list[str]:
        cells = ([row[name] for name in columns] for row in record[key])
        texts = ([f"{c:.2e}" if isinstance(c, float) else c for c in row] for row in cells)
        return table(list(columns.values()), texts)

    node = {"node": "node", "op": "op"}
    lines = ["Relative error against float64:"]
    lines += rows("outputs", name="output", error="device", cpu_error="CPU")
    if ops := dict.fromkeys(each["op"] for each in record["in_float32"]):
        lines.append(f"Evaluated in float32, for lack of a float64 kernel: {', '.join(ops)}")
    if record["growth"]:
        lines += ["", "Where the device's error grows most:"]
        columns = {"error_in": "in", "error": "out", "factor": "factor", "own_error": "its own"}
        lines += rows("growth", **node, **columns, cpu_error="out on the CPU")
    if record["costs"]:
        lines += [
            "",
            f"What costs the most accuracy, of {record['unfused_error']:.2e} without fusion:",
        ]
        lines += rows("costs", **node, own_error="its own error", cost="cost at the outputs")
    elif record["unfused_error"] and record["costs_complete"]:
        lines += ["", "No one node costs a tenth of the error."]
    if not record["costs_complete"]:
        lines += [""] * (not record["costs"])
        lines.append("The search for costly nodes reached its limit, so there may be others.")
    return lines + ["", f"Verdict: {verdict}."] * bool(verdict)
