"""If, Loop and Scan. Their bodies are short and tame, since the shadows cannot see inside."""

import numpy as np

from ..builder import BOOL, F32, I32, I64, elements, fixed, is_fixed, ranks
from ..case import Body, Node
from .recipe import recipe

_TYPES = (F32, I32, I64)


def _pick(g, rank):
    op, g.op = g.op, "Identity"
    x = g.pick(rank, _TYPES, low=-9, high=9)
    g.op = op
    return x


class _Steps:
    """Nodes of a body. Each step keeps the shape `dims`, and none makes a rounding error grow."""

    def __init__(self, g, dims, dtype, others):
        self.g, self.dims, self.dtype, self.others, self.nodes = g, dims, dtype, others, []

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [self.g.name("b") for _ in range(outputs)]
        self.nodes.append(Node(op, list(inputs), names, attributes))
        return names[-1]

    def chain(self, x, nested=False):
        steps = [self.elementwise, self.elementwise]
        if self.dims and min(elements(self.dims)) > 0:
            steps += [self.reduce, self.shuffle, self.join_and_split, self.product]
        for _ in range(self.g.randint(1, 3)):
            x = self.g.choice(steps if nested else [*steps, self.branch])(x)
        return x

    def elementwise(self, x):
        op = self.g.choice(("Add", "Sub", "Max", "Min", "Neg", "Abs"))
        return self.node(op, x, *([] if op in ("Neg", "Abs") else [self.g.choice(self.others)]))

    def reduce(self, x):
        return self.node("Sub", x, self.node(self.g.choice(("ReduceMax", "ReduceMin")), x))

    def shuffle(self, x):
        axis = self.g.randrange(len(self.dims))
        order = self.g.indices([self.dims[axis]], self.dims[axis])
        return self.node("Gather", x, order.name, axis=axis)

    def join_and_split(self, x):
        axis = self.g.randrange(len(self.dims))
        both = self.node("Concat", x, self.node("Neg", x), axis=axis)
        count = {"num_outputs": 2} if self.g.opset >= 18 else {}
        return self.node("Split", both, outputs=2, axis=axis, **count)

    def product(self, x):
        width = self.dims[-1][0]
        if not is_fixed(self.dims[-1]) or width > 64:
            return self.shuffle(x)
        permutation = self.g.numbers.permutation(np.eye(width, dtype=self.dtype))
        return self.node("MatMul", x, self.g.given(permutation).name)

    def branch(self, x):
        branches = {}
        for key in ("then_branch", "else_branch"):
            inner = _Steps(self.g, self.dims, self.dtype, self.others)
            branches[key] = Body({}, inner.nodes, [inner.chain(x, nested=True)])
        return self.node("If", _condition(self.g).name, **branches)


def _one_value(g):
    """The dims of a count or a condition."""
    return [fixed(1)] * g.flag()


def _condition(g):
    return g.made(BOOL, _one_value(g), lambda shape, run: np.full(shape, g.flag()), 0.1)


@recipe("If", 1.5)
def branch(g):
    x = _pick(g, ranks(0))
    other = g.partner(x.dims, x.dtype, grow=False)
    branches = {}
    for key in ("then_branch", "else_branch"):
        steps = _Steps(g, x.dims, x.dtype, [x.name, other.name])
        nodes, last = steps.nodes, steps.chain(x.name)
        if x.rank and g.chance(0.3):  # The shape then depends on the branch.
            nodes.append(Node("Concat", [last, x.name], [g.name("b")], {"axis": g.axis(x.rank)}))
        branches[key] = Body({}, nodes, nodes[-1].outputs)
    g.add(_condition(g), **branches)


@recipe("Loop", 1.5)
def loop(g):
    x = _pick(g, ranks(0, 4))
    other = g.partner(x.dims, x.dtype, grow=False)
    step, going, state, goes_on, stacked = (g.name("b") for _ in range(5))
    steps = _Steps(g, x.dims, x.dtype, [x.name, other.name])
    nodes, last = steps.nodes, steps.chain(state)
    if g.flag():
        nodes.append(Node("Identity", [going], [goes_on]))
    else:
        limit = g.made(I64, [], lambda shape, run: g.randint(0, 3))
        nodes.append(Node("Less", [step, limit.name], [goes_on]))
    outputs, stacks = [goes_on, last], g.flag()
    if stacks:
        nodes.append(Node("Neg", [g.choice((state, state, step))], [stacked]))
        outputs.append(stacked)
    # The shape of what no iteration stacked is not defined.
    trips = g.made(I64, _one_value(g), lambda shape, run: np.full(shape, g.randint(stacks, 4)))
    declared = {step: ["int64", [1] * g.flag()], going: ["bool", [1] * g.flag()]}
    body = Body(declared | {state: [x.dtype.name, x.rank]}, nodes, outputs)
    g.add(trips, g.given(np.full(declared[going][1], True)), x, outputs=len(outputs) - 1, body=body)


@recipe("Scan")
def scan(g):
    g.require(g.opset >= 9)
    x = _pick(g, ranks(1, 4))
    axis = g.randrange(x.rank)
    g.require(min(x.dims[axis]) > 0 and max(x.dims[axis]) <= 9)
    state, element, stacked = (g.name("b") for _ in range(3))
    dims = x.dims[:axis] + x.dims[axis + 1 :]
    steps = _Steps(g, dims, x.dtype, [element])
    nodes, last = steps.nodes, steps.chain(state)
    inputs = {name: [x.dtype.name, x.rank - 1] for name in (state, element)}
    g.add(
        g.new(x.dtype, dims),
        x,
        outputs=2,
        body=Body(inputs, [*nodes, Node("Neg", [last], [stacked])], [last, stacked]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[g.flag()],
        scan_output_axes=[g.randrange(x.rank)],
        scan_output_directions=[g.flag()],
    )
