"""What a recipe draws on: the values so far, new inputs, and a way to add a node.

A `dim` is a tuple that holds an axis's size in each run.
"""

import math
import random

import numpy as np
import onnx

from .case import Body, Node, onnx_type
from .oracle import F16, F32, Oracle, Rejected

BOOL, I8, U8, I32, I64 = map(np.dtype, ("bool", "int8", "uint8", "int32", "int64"))
FLOATS = (F32, F16)
_RARE_TYPES = tuple(map(np.dtype, ("int16", "uint16", "uint32", "uint64")))
TYPES = (*FLOATS, BOOL, I8, U8, I32, I64, *_RARE_TYPES)

# The last run has the sizes of the first and other values, to find what a replay keeps.
RUNS = 4
_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17)
# Around the widths of vectors, tiles and workgroups.
_LONG_SIZES = (24, 31, 32, 33, 63, 64, 65, 96, 127, 128, 130, 255, 257, 520, 1027)
_MOST_ELEMENTS = 6000
_ANY_RANK = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6)


def fixed(size):
    return (size,) * RUNS


def is_fixed(dim):
    return len(set(dim)) == 1


def elements(dims):
    return tuple(math.prod(dim[run] for dim in dims) for run in range(RUNS))


def ranks(low, high=6):
    return [rank for rank in _ANY_RANK if low <= rank <= high]


def _accepts(schema, index, dtype):
    formal = schema.inputs[min(index, len(schema.inputs) - 1)]
    return f"tensor({onnx.TensorProto.DataType.Name(onnx_type(dtype)).lower()})" in formal.types


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.choice((7, 9, 10, 11, 12, 13, 13, 17, 17, 18, 19, 20, 21, 22, 23, 23, 24))
        self.oracle = Oracle(self.opset)
        self.nodes, self.constants, self.inputs, self.pool = [], {}, {}, []
        self.op = None
        self._count = 0
        self._dtype = self.choice((F32,) * 12 + (F16,) * 5 + (I32, I64) * 2 + TYPES)
        self._special = seed % 4 == 3
        self._empty = self.chance(0.2)
        self._dynamic = [self._new_dim() for _ in range(self.choice((0, 0, 1, 1, 2, 3)))]

    def chance(self, probability):
        return self.random() < probability

    def flag(self):
        return self.randint(0, 1)

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def require(self, condition):
        if not condition:
            raise Rejected("the recipe does not fit")

    def size(self):
        if self._empty and self.chance(0.15):
            return 0
        return self.choice(_LONG_SIZES if self.chance(0.15) else _SIZES)

    def _new_dim(self):
        sizes = [self.size() for _ in range(RUNS - 1)]
        return (*sizes, sizes[0])

    def dim(self):
        dynamic = self._dynamic and self.chance(0.45)
        return self.choice(self._dynamic) if dynamic else fixed(self.size())

    def shape(self, rank):
        for _ in range(20):
            dims = [self.dim() for _ in range(rank)]
            if max(elements(dims)) <= _MOST_ELEMENTS:
                return dims
        return [fixed(self.randint(1, 3)) for _ in range(rank)]

    def axis(self, rank):
        self.require(rank > 0)
        return self.spell(self.randrange(rank), rank)

    def axes(self, rank, fewest=1):
        self.require(rank >= fewest)
        return [self.spell(a, rank) for a in self.sample(range(rank), self.randint(fewest, rank))]

    def spell(self, axis, rank):
        """Negative axes came with opset 11."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def spell_for(self, value, axis):
        """In ORT 1.30 the CPU's reductions ignore a negative axis of an empty tensor."""
        return axis if min(elements(value.dims)) > 0 else axis % value.rank

    def schema(self, op=None):
        """None for an operator that is not a standard one."""
        op = op or self.op
        if ":" in op or op == "SimplifiedLayerNormalization":
            return None
        self.require(onnx.defs.has(op, self.opset))
        schema = onnx.defs.get_schema(op, self.opset)
        self.require(not schema.deprecated)
        return schema

    def dtype(self, types=TYPES):
        """A type that the operator's first input takes, and mostly the graph's own."""
        schema = self.schema()
        types = [each for each in types if schema is None or _accepts(schema, 0, each)]
        self.require(types)
        return self._dtype if self._dtype in types and self.chance(0.9) else self.choice(types)

    def pick(self, rank=_ANY_RANK, types=TYPES, where=lambda value: True, **limits):
        """A first operand: mostly a recent value, else a new input whose values obey `limits`."""
        schema = self.schema()
        fitting = [
            value
            for value in self.pool
            if value.rank in rank and value.dtype in types and where(value)
            if schema is None or _accepts(schema, 0, value.dtype)
            if not limits or value.within(limits["low"], limits["high"])
        ]
        if fitting and self.chance(0.93):
            return fitting[-1] if self.chance(0.6) else self.choice(fitting)
        for _ in range(5):
            value = self.new(self.dtype(types), self.shape(self.choice(rank)), 0.03, **limits)
            if where(value):
                self.pool.append(value)
                return value
        raise Rejected("no operand fits")

    def partner(self, dims, dtype, grow=True, **limits):
        """A value that broadcasts with `dims`, and without `grow` to `dims`."""
        one = fixed(1)

        def fits(value):
            pairs = zip(value.dims[::-1], dims[::-1], strict=False)
            return (grow or value.rank <= len(dims)) and all(
                ours in (theirs, one) or (grow and theirs == one) for ours, theirs in pairs
            )

        fitting = [value for value in self.pool if value.dtype == dtype and fits(value)]
        if fitting and not limits and self.chance(0.5):
            return self.choice(fitting)
        kept = dims[self.choice((0, self.randint(0, len(dims)))) :]
        kept = [one if self.chance(0.25) else dim for dim in kept]
        if grow and self.chance(0.2):
            kept = [self.dim() if dim == one and dim in dims else dim for dim in kept]
            kept = [self.dim(), *kept] if len(kept) == len(dims) < 6 and self.flag() else kept
        return self.new(dtype, kept, **limits)

    def _draw(self, dtype, shape, style, low, high):
        if dtype == BOOL:
            return self.numbers.random(shape) < 0.5
        if dtype.kind == "f":
            if low is not None:
                return self.numbers.uniform(low, high, shape)
            # Halves make ties, zeros and the edges of rounding.
            values = self.numbers.standard_normal(shape)
            if self._special and self.numbers.random() < 0.5:
                special = self.numbers.choice([np.nan, np.inf, -np.inf], shape)
                values = np.where(self.numbers.random(shape) < 0.1, special, values)
            return np.round(values * 4) / 2 if style < 0.2 else values
        full = np.iinfo(dtype)
        if low is None:
            low, high = (full.min, full.max) if style < 0.25 else (-9, 9)
        low, high = max(math.ceil(low), full.min), min(math.floor(high), full.max)
        return self.numbers.integers(low, high, shape, dtype, endpoint=True)

    def new(self, dtype, dims, constant=0.5, low=None, high=None):
        """A random input, or with probability `constant` an initializer."""
        self.require(max(elements(dims)) <= 4 * _MOST_ELEMENTS)
        style = self.random()
        return self.made(
            dtype, dims, lambda shape, _: self._draw(dtype, shape, style, low, high), constant
        )

    def weights(self, dtype, dims, fan_in, constant=0.7):
        bound = 1.5 * max(fan_in, 1) ** -0.5 if dtype.kind == "f" else 5
        return self.new(dtype, dims, constant, low=-bound, high=bound)

    def made(self, dtype, dims, make, constant=0.5, steady=True):
        """`make(shape, run)` gives the values. Unless `steady`, they suit only that run."""
        is_constant = steady and all(map(is_fixed, dims)) and self.chance(constant)
        shapes = [tuple(dim[run] for dim in dims) for run in range(1 if is_constant else RUNS)]
        arrays = [np.asarray(make(shape, run)).astype(dtype) for run, shape in enumerate(shapes)]
        name = self.name("c" if is_constant else "x")
        if is_constant:
            self.constants[name] = arrays[0]
            return self.oracle.define(name, arrays * RUNS)
        self.inputs[name] = arrays
        return self.oracle.define(name, arrays)

    def given(self, array, constant=0.9):
        dims = list(map(fixed, array.shape))
        return self.made(array.dtype, dims, lambda shape, run: array, constant)

    def indices(self, dims, bound, dtype=None, negative=True):
        """Indices into an axis whose size is the dim `bound`."""
        self.require(all(size > 0 or n == 0 for size, n in zip(bound, elements(dims), strict=True)))
        negative = negative and self.opset >= 11 and self.flag()
        steady = min(bound) > 0 and self.flag()

        def make(shape, run):
            size = max(min(bound) if steady else bound[run], 1)
            return self.numbers.integers(-size if negative else 0, size, shape)

        return self.made(dtype or self.choice((I32, I64)), dims, make, steady=steady)

    def sizes(self, dims):
        """A shape as a tensor: a constant, an input, or computed from shapes as exporters do."""
        if all(map(is_fixed, dims)):
            return self.given(np.array([dim[0] for dim in dims], I64))
        owners = {dim: value for value in self.pool for dim in value.dims}
        if self.chance(0.2) or not all(is_fixed(dim) or dim in owners for dim in dims):
            per_run = np.array(dims).T
            return self.made(I64, [fixed(len(dims))], lambda _, run: per_run[run], steady=False)
        parts = []
        for dim in dims:
            if is_fixed(dim):
                parts.append(self.given(np.array(dim[:1], I64), 1))
            else:
                axis = self.given(np.array([owners[dim].dims.index(dim)], I64), 1)
                shape = self.add(owners[dim], op="Shape", share=False)
                parts.append(self.add(shape, axis, op="Gather", share=False))
        return self.add(*parts, op="Concat", share=False, axis=0)

    def name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def add(self, *inputs, op=None, outputs=1, share=True, **named):
        """Add a node and return its first output.

        Each named argument becomes an attribute or an input, whichever it is in this opset, and
        is dropped if it is None or neither.
        """
        op, inputs, attributes = op or self.op, list(inputs), {}
        schema = self.schema(op)
        places = [formal.name for formal in schema.inputs] if schema else []
        for key, value in named.items():
            if value is None:
                continue
            if schema is None or key in schema.attributes:
                wants_tensor = schema and schema.attributes[key].type.name == "TENSOR"
                self.require(isinstance(value, int | float | str | list | np.ndarray | Body))
                plain = isinstance(value, np.ndarray) and not wants_tensor
                attributes[key] = value.tolist() if plain else value
            elif key in places:
                inputs += [None] * (places.index(key) + 1 - len(inputs))
                value = np.array(value, I64) if isinstance(value, int | list) else value
                is_array = isinstance(value, np.ndarray)
                inputs[places.index(key)] = self.given(value) if is_array else value
        while inputs[-1] is None:
            inputs.pop()
        for index, value in enumerate(inputs):
            self.require(value is None or schema is None or _accepts(schema, index, value.dtype))
        names = [self.name("v") for _ in range(outputs)]
        node = Node(op, [value.name if value else "" for value in inputs], names, attributes)
        results = self.oracle.evaluate(node)
        self.require(all(value.dtype in TYPES and value.rank <= 7 for value in results))
        self.nodes.append(node)
        if share:
            self.pool += results[::-1]
        return results[0]
