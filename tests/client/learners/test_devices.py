"""Choosing a device, with stand-ins for what torch says about a machine's GPUs."""

import pytest
import torch

from fedskew import InputError
from fedskew_client.learners.torch.devices import choose_device, device_for_worker


@pytest.fixture
def machine(monkeypatch):
    """`gpus` says for each one whether this torch has kernels for it."""

    def machine(*gpus, driver=True):
        def ones(size, device):
            if device.type == "cuda" and not (driver and gpus[device.index or 0]):
                raise RuntimeError("CUDA error: no kernel image is available\nSearch for ...")
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch, "ones", ones)

    return machine


def dealt(wish):
    return [str(choose_device(device_for_worker(wish, number))) for number in range(3)]


def test_workers_are_dealt_over_the_gpus(machine):
    machine(True, True)
    assert dealt("auto") == dealt("cuda") == ["cuda:0", "cuda:1", "cuda:0"]
    assert choose_device().type == "cuda"


def test_auto_passes_over_a_gpu_that_torch_has_no_kernels_for(machine, caplog):
    machine(False)
    assert choose_device().type == "cpu"
    assert "no kernel image" in caplog.text
    machine(True, False)
    assert dealt("auto") == ["cuda:0", "cpu", "cuda:0"]
    with pytest.raises(InputError, match=r"'cuda:1' cannot be used.*no kernel image"):
        dealt("cuda")


def test_auto_takes_the_cpu_with_two_gpus_and_an_old_driver(machine):
    machine(True, True, driver=False)
    assert dealt("auto") == ["cpu"] * 3
    with pytest.raises(InputError, match="--device cpu"):
        dealt("cuda")
