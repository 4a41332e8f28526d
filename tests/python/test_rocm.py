"""ROCm's builds of PyTorch, whose devices are stood in for."""

from types import SimpleNamespace

import torch

from kernwright._tensors import target_for


class OnGpu(torch.Tensor):
    is_cuda = True


def test_the_target_defaults_to_the_amd_gpu_that_holds_the_tensor(monkeypatch):
    on_gpu = torch.zeros(1).as_subclass(OnGpu)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(gcnArchName="gfx942:xnack-"))
    monkeypatch.setattr(torch.version, "hip", None)
    assert target_for(None, on_gpu) is None

    monkeypatch.setattr(torch.version, "hip", "6.3")
    assert target_for(None, on_gpu) == "gfx942:xnack-"
    assert target_for("gfx950", on_gpu) == "gfx950"
    assert target_for(None, torch.zeros(1)) is None
