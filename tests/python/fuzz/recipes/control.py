"""If, Loop and Scan. Their bodies are short and tame, since the shadows cannot see inside."""

import numpy as np

from ..builder import BOOL, F32, I32, I64, ranks
from ..case import Body, Node
from .recipe import recipe

_TYPES = (F32, I32, I64)


def _pick(g, rank):
    op, g.op = g.op, "Identity"
    x = g.pick(rank, _TYPES, low=-9, high=9)
    g.op = op
    return x


def _steps(g, first, others):
    """Nodes that keep the shape of `first`, and the name of their result."""
    nodes, last = [], first
    for _ in range(g.randint(1, 3)):
        op = g.choice(("Add", "Sub", "Max", "Min", "Neg", "Abs"))
        inputs = [last] if op in ("Neg", "Abs") else [last, g.choice(others)]
        last = g.name("b")
        nodes.append(Node(op, inputs, [last]))
    return nodes, last


@recipe("If", 1.5)
def branch(g):
    x = _pick(g, ranks(0))
    other = g.partner(x.dims, x.dtype, grow=False)
    condition = g.made(BOOL, [], lambda shape, run: g.flag(), 0.1)
    branches = {}
    for key in ("then_branch", "else_branch"):
        nodes, last = _steps(g, x.name, [x.name, other.name])
        if x.rank and g.chance(0.3):  # The shape then depends on the branch.
            nodes.append(Node("Concat", [last, x.name], [g.name("b")], {"axis": g.axis(x.rank)}))
        branches[key] = Body({}, nodes, nodes[-1].outputs)
    g.add(condition, **branches)


@recipe("Loop", 1.5)
def loop(g):
    x = _pick(g, ranks(0, 4))
    other = g.partner(x.dims, x.dtype, grow=False)
    step, going, state, goes_on, stacked = (g.name("b") for _ in range(5))
    nodes, last = _steps(g, state, [x.name, other.name])
    if g.flag():
        nodes.append(Node("Identity", [going], [goes_on]))
    else:
        limit = g.made(I64, [], lambda shape, run: g.randint(0, 3))
        nodes.append(Node("Less", [step, limit.name], [goes_on]))
    outputs, stacks = [goes_on, last], g.flag()
    if stacks:
        nodes.append(Node("Neg", [state], [stacked]))
        outputs.append(stacked)
    # The shape of what no iteration stacked is not defined.
    trips = g.made(I64, [], lambda shape, run: g.randint(stacks, 4))
    body = Body(
        {step: ["int64", 0], going: ["bool", 0], state: [x.dtype.name, x.rank]}, nodes, outputs
    )
    g.add(trips, g.given(np.array(True)), x, outputs=len(outputs) - 1, body=body)


@recipe("Scan")
def scan(g):
    g.require(g.opset >= 9)
    x = _pick(g, ranks(1, 4))
    axis = g.randrange(x.rank)
    g.require(min(x.dims[axis]) > 0 and max(x.dims[axis]) <= 9)
    state, element, stacked = (g.name("b") for _ in range(3))
    nodes, last = _steps(g, state, [element])
    inputs = {name: [x.dtype.name, x.rank - 1] for name in (state, element)}
    g.add(
        g.new(x.dtype, x.dims[:axis] + x.dims[axis + 1 :]),
        x,
        outputs=2,
        body=Body(inputs, [*nodes, Node("Neg", [last], [stacked])], [last, stacked]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[g.flag()],
        scan_output_axes=[g.randrange(x.rank)],
        scan_output_directions=[g.flag()],
    )
