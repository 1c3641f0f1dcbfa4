from dataclasses import replace

import pytest
import torch
from torch import distributed

from stream_cssl.learning.team import ALONE, Team
from stream_cssl.learning.update import Update
from tests.learning.test_update import CPU, RECIPE, chips, teacher

CASES = {
    "frozen BatchNorm": (True, {}),
    "BatchNorm that trains, in unequal shares": (False, {"batch_size": 15}),
    "recomputing": (False, {"recompute": True}),
    "a penalty on the weights": (True, {"method": "cbt", "ewc_weight": 1e4}),
}


def first_step(team):
    """Of each case: the gradients, and BatchNorm's statistics."""
    found = {}
    for name, (pretrained, settings) in CASES.items():
        start, recipe = teacher(), replace(RECIPE, head_warmup=0, max_gradient_norm=None, **settings)
        start.method_state = {key: torch.ones_like(value) for key, value in start.encoder.backbone.named_parameters()}
        update = Update(start, chips(), chips(20), recipe, pretrained=pretrained, device=CPU, task=2, team=team)
        with torch.no_grad():
            for parameter in update.backbone.parameters():
                parameter += 0.01
        update._optimiser.step = update._optimiser.zero_grad = lambda: None
        update.step()
        parts = (update.backbone, update._student.projector)
        found[name] = [torch.cat([p.grad.flatten() for p in part.parameters()]) for part in parts]
        found[name].append(torch.cat([buffer.flatten() for buffer in update.backbone.buffers()]))
    return found


def one_rank(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.save(first_step(Team(rank, 2)), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_gloo_processes_get_one_processs_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(one_rank, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for name, alone in first_step(ALONE).items():
        for together, wanted in zip(first[name], alone, strict=True):
            print(name, error := float((together - wanted).norm() / wanted.norm()))
            assert error == pytest.approx(0, abs=1e-3), name
