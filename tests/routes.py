"""What a call of `kernwright.gemm` or `kernwright.attention` would ask of the library."""

from unittest import mock

import pytest

import kernwright as kw
from kernwright._attention_route import route as attention_route
from kernwright._route import route


@mock.patch("kernwright._shortcut._known", {})
def route_of(*arguments, **options):
    with mock.patch("kernwright._gemm._prepare", side_effect=InterruptedError) as prepare:
        with pytest.raises(InterruptedError):
            kw.gemm(*arguments, **options)
        return route(prepare.call_args.args[0])


@mock.patch("kernwright._shortcut._known", {})
def attention_route_of(*arguments, **options):
    with mock.patch("kernwright._attention._prepare", side_effect=InterruptedError) as prepare:
        with pytest.raises(InterruptedError):
            kw.attention(*arguments, **options)
        return attention_route(prepare.call_args.args[0])


def keys_of(chosen):
    return dict(word.split("=") for word in chosen.problem.split()[1:])
