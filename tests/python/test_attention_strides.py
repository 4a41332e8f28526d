"""Any strides give the right result, and those that a problem line can say cost no copy."""

import pytest
from attending import assert_attention, check_attention, qkv
from routes import attention_route_of
from tensors import F32, embedded, normal, poisoned, torch

import kernwright as kw

IN_PLACE = {
    "heads inside rows": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "length first": lambda x: x.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3),
    "transposed": lambda x: embedded(x, transposed=True),
    "padded": lambda x: embedded(x, pad=8),
    "odd": lambda x: embedded(x, pad=3, offset=1),
    "transposed and odd": lambda x: embedded(x, transposed=True, pad=1, offset=3),
}
SIZES = {"batch": 2, "heads": (4, 2), "seq": (9, 40)}


def spread(x):
    return x.repeat_interleave(2, -1)[..., ::2]


@pytest.mark.parametrize("layout", IN_PLACE)
def test_views_are_used_in_place(device, layout):
    q, k, v, out = map(IN_PLACE[layout], (*qkv(device, **SIZES), poisoned(2, 4, 9, 64, device=device)))
    chosen = attention_route_of(q, k, v, out=out)
    assert chosen.writes_out
    assert not chosen.copies
    check_attention(q, k, v, out=out, causal=True)


@pytest.mark.parametrize("which", range(4))
def test_each_tensor_may_be_transposed_alone(device, which):
    tensors = [*qkv(device, **SIZES), poisoned(2, 4, 9, 64, device=device)]
    tensors[which] = embedded(tensors[which], transposed=True)
    check_attention(*tensors[:3], out=tensors[3])


def test_slices_of_a_fused_projection_are_used_in_place(device):
    q, k, v = normal(2, 33, 8, 64, device=device).transpose(1, 2).split([4, 2, 2], 1)
    assert not attention_route_of(q, k, v).copies
    check_attention(q, k, v, causal=True)


@pytest.mark.parametrize("part", [(slice(1),), (slice(None), slice(1))])
def test_an_expanded_batch_or_head_is_used_in_place(device, part):
    q, k, v = (x[part].expand(x.shape) for x in qkv(device, **SIZES))
    assert not attention_route_of(q, k, v).copies
    check_attention(q, k, v)


def test_other_strides_go_through_a_copy(device):
    q, k, v = qkv(device, **SIZES)
    check_attention(spread(q), spread(k[:1]).expand(k.shape), spread(v), out=spread(torch.empty_like(q)))
    check_attention(q[:, :, :1].expand(q.shape), k.as_strided(k.shape, (7, 5, 3, 1), 1), v[..., :1].expand(v.shape))


def test_nothing_beside_the_output_is_written(device):
    buffer = poisoned(2, 5, 11, 48, device=device)
    out, _ = check_attention(*qkv(device, **SIZES, dim=40), out=buffer[:, :4, 1:10, :40])
    assert (~buffer.isnan()).sum() == out.numel()


@pytest.mark.parametrize("which", range(3))
def test_the_output_may_be_an_input(device, which):
    tensors = qkv(device, heads=(1, 1), seq=(140, 140))
    before = [x.clone() for x in tensors]
    assert kw.attention(*tensors, out=tensors[which]) is tensors[which]
    assert_attention(tensors[which], None, *before)


@pytest.mark.parametrize("name", ["bias", "score_scale"])
@pytest.mark.parametrize("shape", [(40,), (9, 40), (2, 1, 1, 40), (4, 9, 40), (2, 1, 9, 40), (4, 9, 1)])
def test_scores_broadcast_without_a_copy(device, name, shape):
    tensors, scores = qkv(device, **SIZES), {name: normal(*shape, device=device)}
    assert not attention_route_of(*tensors, **scores).copies
    check_attention(*tensors, **scores)


@pytest.mark.parametrize("layout", ["heads inside rows", "odd", "transposed and odd"])
def test_views_of_scores_are_used_in_place(device, layout):
    tensors = qkv(device, **SIZES)
    scores = {name: IN_PLACE[layout](normal(2, 4, 9, 40, device=device)) for name in ("bias", "score_scale")}
    assert not attention_route_of(*tensors, **scores).copies
    check_attention(*tensors, **scores)


def test_a_copy_of_scores_stays_broadcast(device):
    tensors = qkv(device, **SIZES)
    scores = {"bias": spread(normal(2, 1, 1, 40, device=device)), "score_scale": normal(4, 1, 1, device=device)}
    copies = attention_route_of(*tensors, **scores).copies
    assert (copies["bias"].shape, copies["score_scale"].shape) == ((2, 1, 1, 40), (1, 4, 1, 40))
    check_attention(*tensors, **scores)
    check_attention(*tensors, bias=torch.tensor(2.5, device=device, dtype=F32))
