"""Device tensors and IOBinding, through ORT's own calls."""

import numpy as np
import onnxruntime as ort
import pytest

from graphs import BOOL, F16, F32, I8, I32, I64, U8, U32, Graph, anything, mlp, normal, type_name
from harness import (
    Session,
    assert_close,
    bind,
    counting,
    device_zeros,
    in_subprocess,
    run_bound,
    to_device,
)

pytestmark = pytest.mark.oldest_ort


@pytest.mark.parametrize("dtype", [F32, F16, I64, I32, U32, I8, U8, BOOL], ids=type_name)
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (3, 7), (1_000_003,)], ids=str)
def test_round_trip_and_update(dtype, shape):
    rng = np.random.default_rng(0)
    first, second = (anything(dtype, *shape).draw(rng, {}) for _ in range(2))
    tensor = to_device(first)
    assert tensor.device_name() != "cpu"
    np.testing.assert_array_equal(tensor.numpy(), first, strict=True)
    tensor.update_inplace(second)
    np.testing.assert_array_equal(tensor.numpy(), second, strict=True)


def test_an_upload_takes_the_values_of_that_moment():
    array = np.arange(100, dtype=F32)
    tensor = to_device(array)
    array[:] = -1
    np.testing.assert_array_equal(tensor.numpy(), np.arange(100))


def test_copy_between_device_tensors():
    source, target = to_device(np.arange(7, dtype=U8)), device_zeros(7, dtype=U8)
    ort.copy_tensors([source], [target])
    source.update_inplace(np.zeros(7, U8))
    np.testing.assert_array_equal(target.numpy(), np.arange(7))


@pytest.mark.parametrize("source", ["host", "device"])
@pytest.mark.parametrize("target", ["cpu", "webgpu", "given-host", "given-device"])
def test_binding(source, target):
    session = Session(mlp())
    for rows in (40, 3, 3):
        feed = session.model.feed(rows=rows)
        given = {
            "given-host": ort.OrtValue.ortvalue_from_numpy(np.zeros((rows, 16), F32)),
            "given-device": device_zeros(rows, 16),
        }
        x = to_device(feed["x"]) if source == "device" else feed["x"]
        binding = bind(session, {"x": x}, {"y": given.get(target, target)})
        expected = session.reference.run(feed)
        assert_close(run_bound(session, binding), expected)
        result = given.get(target) or binding.get_outputs()[0]
        assert (result.device_name() == "cpu") == (target in ("cpu", "given-host"))
        assert_close([result.numpy()], expected)


def test_run_takes_device_tensors_and_leaves_them_unchanged():
    session = Session(Graph("n = Neg(x) y = Exp(n)", x=normal(5, 3)))
    feed = session.model.feed()
    x = to_device(feed["x"])
    assert_close(session.run({"x": x}), session.reference.run(feed))
    np.testing.assert_array_equal(x.numpy(), feed["x"])


def test_one_sessions_output_feeds_another_without_a_wait():
    first, second = Session(mlp()), Session(mlp(inner=40))
    feed = first.model.feed(rows=6)
    middle, last = device_zeros(6, 16), device_zeros(6, 16)
    x = device_zeros(6, 16)
    steps = [(first, bind(first, {"x": x}, {"y": middle}))]
    steps.append((second, bind(second, {"x": middle}, {"y": last})))
    for session, binding in steps * 2:
        run_bound(session, binding)
    x.update_inplace(feed["x"])
    with counting() as growth:
        for session, binding in steps:
            session.ort.run_with_iobinding(binding)
    assert (growth["waits"], growth["buffers_created"]) == (0, 0)
    assert_close([last.numpy()], second.reference.run({"x": first.reference.run(feed)[0]}))


def test_two_tensors_swap_roles_on_every_run():
    session = Session(mlp())
    expected = session.model.feed(rows=4)["x"]
    tensors = [to_device(expected), device_zeros(4, 16)]
    for _ in range(5):
        session.ort.run_with_iobinding(bind(session, {"x": tensors[0]}, {"y": tensors[1]}))
        tensors.reverse()
        (expected,) = session.reference.run({"x": expected})
    assert_close([tensors[0].numpy()], [expected])


def test_one_tensor_bound_to_two_inputs():
    session = Session(Graph("y = MatMul(a, b)", a=normal(9, 9), b=normal(9, 9)))
    a = session.model.feed()["a"]
    tensor = to_device(a)
    assert_close(
        run_bound(session, bind(session, {"a": tensor, "b": tensor}, {"y": "cpu"})), [a @ a]
    )


def test_one_tensor_bound_as_input_and_output():
    session = Session(Graph("t = Transpose(x) y = Sub(t, x)", x=normal(70, 70)))
    feed = session.model.feed()
    tensor = to_device(feed["x"])
    binding = bind(session, {"x": tensor}, {"y": tensor})
    assert_close(run_bound(session, binding), session.reference.run(feed))


@pytest.mark.parametrize(("dtype", "offset"), [(F32, 64), (F32, 3), (F16, 1), (U8, 5)])
def test_ranges_inside_larger_tensors_leave_their_neighbours_alone(dtype, offset):
    session = Session(Graph("y = Add(x, x)", x=anything(dtype, 13)))
    values = np.arange(100).astype(dtype)
    source, target = to_device(values), to_device(values)
    start = offset * values.itemsize
    binding = session.ort.io_binding()
    binding.bind_input("x", "webgpu", 0, dtype, [13], source.data_ptr() + start)
    binding.bind_output("y", "webgpu", 0, dtype, [13], target.data_ptr() + start)
    session.ort.run_with_iobinding(binding)
    values[offset : offset + 13] *= 2
    np.testing.assert_array_equal(target.numpy(), values)


def test_a_shape_that_the_device_wrote_decides_a_reshape():
    writer = Session(Graph("y = Abs(x)", x=anything(I64, 2)))
    reader = Session(Graph("y = Reshape(x, shape)", x=normal(12), shape=anything(I64, 2)))
    x, shape = np.arange(12, dtype=F32), to_device(np.array([2, 6]))
    assert_close(reader.run({"x": x, "shape": shape}), [x.reshape(2, 6)])
    writer.ort.run_with_iobinding(bind(writer, {"x": np.array([-4, 3])}, {"y": shape}))
    assert_close(reader.run({"x": x, "shape": shape}), [x.reshape(4, 3)])


def test_synchronizing_waits_for_the_device():
    session = Session(Graph("y = Neg(x)", x=normal(4)))
    binding = bind(session, session.model.feed(), {"y": "webgpu"})
    with counting() as running:
        session.ort.run_with_iobinding(binding)
    with counting() as synchronizing:
        binding.synchronize_outputs()
    assert (running["waits"], synchronizing["waits"]) == (0, 1)


def test_an_output_bound_to_an_input_that_a_later_stage_reads():
    text = "y = Neg(x) keep = Greater(x, y) z = Compress(x, keep)"
    session = Session(Graph(text, outputs="y z", x=normal(4)))
    x = to_device(np.float32([1, -2, 3, 4]))
    y, z = run_bound(session, bind(session, {"x": x}, {"y": x, "z": "webgpu"}))
    assert (y.tolist(), z.tolist()) == ([-1, 2, -3, -4], [1, 3, 4])


def test_an_output_bound_to_an_input_survives_a_chain_of_stages_that_is_cut_into_pieces():
    # After 32 stages, the rest runs in pieces of 256 nodes. The first makes y; the last reads x.
    stages = [f"k{i} = Greater(v{i}, zero) v{i + 1} = Compress(v{i}, k{i})" for i in range(34)]
    tail = [f"w{i + 1} = Add(w{i}, y)" for i in range(300)]
    text = " ".join(["v0 = Abs(x)", *stages, "y = Neg(v34) w0 = Abs(y)", *tail, "z = Add(w300, x)"])
    session = Session(Graph(text, outputs="y z", x=normal(4), zero=F32(0)))
    values = np.float32([1, -2, 3, 4])
    x = to_device(values)
    outputs = run_bound(session, bind(session, {"x": x}, {"y": x, "z": "webgpu"}))
    assert_close(outputs, session.reference.run({"x": values}))


def uses_up_the_addresses():
    kept = [to_device(np.full(5, number, np.float32)) for number in range(3)]
    addresses = [tensor.data_ptr() for tensor in kept]
    # Nothing is allocated until a tensor is used.
    for _ in range(5000):
        huge = ort.OrtValue.ortvalue_from_shape_and_type([1 << 41], np.float32, "webgpu", 0)
        addresses.append(huge.data_ptr())
    assert addresses != sorted(addresses)
    # Arm ignores the top byte, and a process may be given 52 bits.
    assert 1 << 52 <= min(addresses) <= max(addresses) < 1 << 56
    assert min(addresses[3:]) > addresses[2]
    assert [tensor.numpy()[0] for tensor in kept] == [0, 1, 2]


def test_addresses_start_again_and_leave_the_top_byte_alone():
    in_subprocess(uses_up_the_addresses)
