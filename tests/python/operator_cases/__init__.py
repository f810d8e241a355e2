"""The table of operator cases that test_operators.py runs. To test an operator, add a row.

A row is a `Graph`. An axis named "n" is tried at one static size and, in one session, at large,
small, empty and odd sizes; an axis named "k" likewise, but never empty.
"""

from dataclasses import dataclass

from graphs import Graph, type_name
from harness import Reference


@dataclass(frozen=True)
class Case:
    name: str
    graph: Graph
    numpy: bool | None
    definition: Graph

    def reference(self):
        return Reference(self.definition, self.numpy)


def case(text, label="", numpy=None, means=None, **arguments):
    """Make a row. `numpy` overrides the choice of reference; see `harness.Reference`.

    For an operator that no reference has, `means` is the same computation in other operators.
    """
    graph = Graph(text, **arguments)
    operators = "+".join(list(dict.fromkeys(node.op_type for node in graph.nodes))[:3])
    definition = Graph(means, **arguments) if means else graph
    types = [type_name(tensor.dtype) for tensor in graph.inputs.values()]
    return Case("-".join(filter(None, [operators, label, *types[:1]])), graph, numpy, definition)
