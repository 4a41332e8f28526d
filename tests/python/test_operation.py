"""Every family computes the whole operation, on the emulator and on the card."""

import random

import pytest
from tensors import ACTIVATIONS, BF16, F16, F32, check, embedded, normal, poisoned, torch

import kernwright as kw

CONFIGS = [
    "family=specialised tile=64x64x64 waves=4x1 stages=2 cluster=2x2 split_k=1",
    "family=specialised tile=64x64x64 waves=4x1 cluster=1x1 split_k=1",
    "family=specialised tile=128x128x64 waves=8x1 cluster=2x1 schedule=plain split_k=1",
    "family=specialised tile=64x64x64 waves=4x1 cluster=1x2 split_k=2 reduce=cluster",
    "family=specialised tile=128x64x64 waves=8x1 cluster=1x1 split_k=3 reduce=workspace",
    "family=specialised tile=128x128x64 cluster=2x1 schedule=pingpong",
    "family=skinny tile=64x64x64 split_k=1",
    "family=skinny tile=64x128x128 split_k=4 reduce=cluster",
    "family=skinny tile=64x64x64 split_k=5 reduce=workspace",
    "family=staged tile=64x64x32 split_k=1",
    "family=staged tile=32x64x64 copy=registers mma=m16n8k8 split_k=2 reduce=workspace",
]


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("transposed_a", [False, True])
@pytest.mark.parametrize("transposed_w", [False, True])
def test_all_four_transposes(device, config, transposed_a, transposed_w):
    a = embedded(normal(136, 200, device=device), transposed=transposed_a, pad=8)
    w = embedded(normal(152, 200, device=device), transposed=transposed_w, pad=16)
    check(a, w, config=config)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("offset", [0, 1, 2])
def test_any_pitch_and_alignment_leaves_the_gaps_alone(device, config, offset):
    a = embedded(normal(131, 197, device=device, dtype=F16), pad=offset + 1, offset=offset)
    w = embedded(normal(75, 197, device=device, dtype=F16), pad=offset, offset=2 * offset)
    out = embedded(poisoned(131, 75, device=device, dtype=F16), pad=3, offset=offset)
    assert check(a, w, out=out, config=config) is out
    assert (~out._base.isnan()).sum() == out.numel()


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("out_dtype", "activation"), [(BF16, "silu"), (F32, "gelu")])
def test_the_whole_epilogue_on_a_batch(device, config, out_dtype, activation):
    a, w = normal(2, 70, 192, device=device), normal(2, 88, 192, device=device)
    c, bias = normal(2, 70, 88, device=device, dtype=out_dtype), normal(88, device=device, dtype=out_dtype)
    check(a, w, c=c, bias=bias, alpha=0.125, beta=-0.5, activation=activation, out_dtype=out_dtype, config=config)


@pytest.mark.parametrize("config", CONFIGS)
def test_the_output_may_be_c(device, config):
    c = normal(150, 136, device=device)
    check(normal(150, 256, device=device), normal(136, 256, device=device), c=c, beta=2.0, out=c, config=config)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_over_their_whole_range(device, activation):
    a = torch.tensor([[-3e4, -90, -20, -6, -3, -1, -0.01, 0, 0.01, 1, 3, 6, 20, 90, 3e4]], device=device).T.to(BF16)
    check(a, torch.ones(8, 1, device=device, dtype=BF16), activation=activation, out_dtype=F32)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_in_an_input_reaches_its_row_alone(device, activation):
    a, w = normal(9, 64, device=device), normal(24, 64, device=device)
    a[4, 7] = torch.nan
    result = kw.gemm(a, w, activation=activation)
    assert result.isnan().all(1).tolist() == result.isnan().any(1).tolist() == [row == 4 for row in range(9)]


def test_c_is_not_read_without_beta(device):
    a, w = normal(20, 64, device=device), normal(24, 64, device=device)
    assert torch.equal(kw.gemm(a, w, c=poisoned(20, 24, device=device)), kw.gemm(a, w))


def test_deferred_stores_survive_many_tiles_a_block(device):
    rows = 8200 if device == "cuda" else 2200
    a, w = normal(rows, 72, device=device), normal(1160, 72, device=device)
    check(a, w, bias=normal(1160, device=device), config="tile=128x72x64 schedule=defer")


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_with_the_default_kernel(device, seed):
    draw = random.Random(seed)
    most = 1500 if device == "cuda" else 200
    m, n, k = (
        draw.choice([1, draw.randint(2, 40), draw.randint(40, most), 8 * draw.randint(1, most // 8)]) for _ in "mnk"
    )
    batch, dtype = draw.choice([(), (), (3,)]), draw.choice([BF16, F16])
    out_dtype = draw.choice([dtype, F32])

    def laid_out(values, transposed=False):
        return embedded(values, transposed=transposed, pad=draw.choice([0, 0, 1, 8]), offset=draw.choice([0, 0, 1, 4]))

    check(
        laid_out(normal(*batch, m, k, device=device, dtype=dtype), draw.random() < 0.3),
        laid_out(normal(*draw.choice([(), batch]), n, k, device=device, dtype=dtype), draw.random() < 0.3),
        c=laid_out(normal(*batch, m, n, device=device, dtype=out_dtype)),
        out=laid_out(poisoned(*batch, m, n, device=device, dtype=out_dtype)),
        bias=draw.choice([None, normal(n, device=device, dtype=draw.choice([dtype, F32]))]),
        alpha=draw.choice([1.0, -0.25]),
        beta=draw.choice([0.0, 0.0, 1.5]),
        activation=draw.choice(list(ACTIVATIONS)),
    )


@pytest.mark.parametrize("family", ["family=specialised tile=128x64x64", "family=skinny tile=32x128x64"])
def test_a_split_gives_a_row_the_same_bits_wherever_it_lies(device, family):
    """Tiles overlap at the edge, so otherwise the result would depend on which of two blocks writes last."""
    a, w = normal(200, 512, device=device), normal(200, 512, device=device)
    options = {"out_dtype": F32, "config": f"{family} split_k=4 reduce=cluster"}
    assert torch.equal(kw.gemm(a.flip(0), w.flip(0), **options).flip(0, 1), kw.gemm(a, w, **options))
