"""Every operator in f16, bfloat16, int16, uint16 and uint64, wherever its schema allows them.

The CPU provider lacks most of these. So one of the operator's node tests is given values that both
its own type and the rare one hold, and the CPU provider's result in its own type is the reference.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import open_session
from node_tests import Case, all_names, passes_on_the_cpu, run_on_bytes

pytestmark = pytest.mark.full

TYPES = {
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "int16": TensorProto.INT16,
    "uint16": TensorProto.UINT16,
    "uint64": TensorProto.UINT64,
}
LAST_PLACE = {"float16": 2**-10, "bfloat16": 2**-7}
# Their results are random or depend on the type's width, or their inputs are not just numbers.
LEFT_OUT = {"Bernoulli", "BitCast", "BitwiseNot", "OptionalGetElement", "Range"}
# The device neither scales nor interpolates integers.
PREFERRED = ["test_gemm_default_vector_bias", "test_resize_upsample_scales_nearest"]
# ReduceLogSumExp's only case in float32 gives minus infinity, which no integer holds.
FLOATS_ONLY = {"GridSample", "ReduceLogSumExp"}


def typed_like_the_first(values, formals, schema):
    """Return the names of the `values` that share the type of the operator's first input."""
    return {
        name
        for i, name in enumerate(values)
        if formals[min(i, len(formals) - 1)].type_str == schema.inputs[0].type_str
    }


def from_one_to_four(values):
    return np.abs(np.where(np.isfinite(values), values, 0) * 3) % 4 + 1


def newest_schema(node):
    return onnx.defs.get_schema(node.op_type, "")


def suits(case):
    node, *others = case.graph.node
    has_body = any(attribute.HasField("g") for attribute in node.attribute)
    if others or node.domain or has_body or not case.graph.input or not case.is_plain:
        return False
    return case.graph.input[0].type.tensor_type.elem_type in (TensorProto.FLOAT, TensorProto.INT32)


def rows():
    seen = set(LEFT_OUT)
    for name in [*PREFERRED, *all_names()]:
        case = Case(name)
        node = case.graph.node[0]
        if node.op_type in seen or not suits(case) or not passes_on_the_cpu(name):
            continue
        seen.add(node.op_type)
        schema = newest_schema(node)
        allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
        for type_name in LAST_PLACE if node.op_type in FLOATS_ONLY else TYPES:
            if f"tensor({type_name})" in allowed.get(schema.inputs[0].type_str, []):
                yield name, type_name


@pytest.mark.parametrize(("name", "type_name"), list(rows()))
def test_operator(name, type_name):
    case, model = Case(name), onnx.load(Case(name).path)
    node = model.graph.node[0]
    schema = newest_schema(node)
    retyped = typed_like_the_first(node.input, schema.inputs, schema)
    retyped |= typed_like_the_first(node.output, schema.outputs, schema)
    for value in [*model.graph.input, *model.graph.output]:
        if value.name in retyped:
            value.type.tensor_type.elem_type = TYPES[type_name]

    dtype = helper.tensor_dtype_to_np_dtype(TYPES[type_name])
    (feed, _), *_ = case.data_sets()
    rare = dict(feed)
    for key in retyped & set(feed):
        values = feed[key] if type_name in LAST_PLACE else from_one_to_four(feed[key])
        rare[key] = np.asarray(values).astype(dtype)
        feed[key] = rare[key].astype(feed[key].dtype)

    outputs = run_on_bytes(open_session(model, poisonScratch=1), rare)
    references = case.cpu_session().run(None, feed)
    for value, output, expected in zip(model.graph.output, outputs, references, strict=True):
        assert output.shape == expected.shape
        assert output.dtype == (dtype if value.name in retyped else expected.dtype)
        if output.dtype.kind in "iub":
            np.testing.assert_array_equal(output, expected.astype(np.int64).astype(output.dtype))
        else:
            rtol = LAST_PLACE.get(type_name, 1e-6)
            with np.errstate(over="ignore"):
                rounded = expected.astype(output.dtype).astype(float)
            np.testing.assert_allclose(output.astype(float), rounded, rtol=rtol, atol=1e-5)
