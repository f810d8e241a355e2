"""How to draw each operator.

A recipe is a function of the Builder `g`, which adds the operator `g.op`. It need not be right
every time: a node that the CPU provider refuses is dropped, and another is drawn.
"""

from . import control, elementwise, images, indexing, layers, microsoft, movement, quantized
from .recipe import Recipe

RECIPES = [
    each
    for module in (control, elementwise, images, indexing, layers, microsoft, movement, quantized)
    for each in vars(module).values()
    if isinstance(each, Recipe)
]
