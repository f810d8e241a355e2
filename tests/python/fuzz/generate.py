"""Draws a case from a seed."""

from .builder import RUNS, Builder
from .case import Case
from .oracle import Rejected
from .recipes import RECIPES

_ATTEMPTS = 30


def generate(seed, operators):
    """The same seed and `operators`, a collection of names, give the same case."""
    recipes = [(each, [op for op in each.ops if op in operators]) for each in RECIPES]
    recipes = [(recipe, ops) for recipe, ops in recipes if ops]
    weights = [recipe.weight for recipe, _ in recipes]
    g = Builder(seed)
    wanted = g.choice((1, 2, 2, 3, 3, 4, 4, 5, 6, 8))
    for _ in range(_ATTEMPTS):
        recipe, ops = g.choices(recipes, weights)[0]
        g.op = g.choice(ops)
        before = len(g.nodes), len(g.pool)
        try:
            recipe.add(g)
        except Rejected:
            del g.nodes[before[0] :], g.pool[before[1] :]
        if len(g.nodes) >= wanted:
            break
    return _finish(g) if g.nodes else generate(seed + 2**32, operators)


def _finish(g):
    read = {name for node in g.nodes for name in node.reads}
    outputs = []
    for node in g.nodes:
        unread = [name for name in node.outputs if name not in read]
        if len(unread) > 1 and g.chance(0.3):
            unread.remove(g.choice(unread))
        outputs += [name for name in node.outputs if name in unread or g.chance(0.12)]
    options = {}
    if g.chance(0.2):
        options["limits"] = "baseline"
    if g.chance(0.3):
        options["tuning"] = "gpu"
    feeds = [{name: arrays[run] for name, arrays in g.inputs.items()} for run in range(RUNS)]
    axes = g.choice(("static",) * 5 + ("named", "unnamed"))
    return Case(
        g.opset, g.nodes, g.constants, feeds, outputs, axes, options, g.flag() == 1
    ).pruned()
