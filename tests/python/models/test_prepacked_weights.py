"""MatMulNBits with weights that onnxruntime-genai's builder has packed for the CUDA provider."""

import pytest
from onnxruntime_genai.models.quantization.cuda_quantizer import CudaQuantizer

from graphs import U8, Graph, anything, constant, normal
from harness import ORT_ERRORS, Reference, along, check_dynamic, open_session

N = 64


def product(bits, layout, k=192, block=64):
    return Graph(
        f"""y = com.microsoft.MatMulNBits<K = {k}, N = {N}, bits = {bits}, block_size = {block},
                                          weight_prepacked = {layout}>(x, q, s)""",
        x=normal("rows", k),
        q=constant(anything(U8, N, k // block, block * bits // 8)),
        s=constant(normal(N, k // block, std=0.1 / 2**bits)),
    )


@pytest.mark.parametrize(("bits", "sm"), [(4, 80), (8, 80), (2, 80), (4, 90), (8, 90)])
def test_they_give_the_cpus_product_of_the_plain_ones(bits, sm):
    plain, packed = product(bits, 0), product(bits, 1 if sm == 80 else 2)
    levels = plain.constants["q"]
    packed.constants["q"] = CudaQuantizer.prepack_matmulnbits_weight(levels, N, 192, bits, sm)
    check_dynamic(packed, along("rows", 1, 45), reference=Reference(plain, numpy=False))


def test_they_must_fill_their_tiles():
    graph = product(4, 1, k=96, block=32)
    with pytest.raises(ORT_ERRORS, match="do not fit the tiles of weight_prepacked"):
        open_session(graph).run(None, graph.feed(rows=1))
