"""Models with the habits of real ones, for tables of three features."""

import torch
from torch import nn


class Plain(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.head = nn.Linear(task.input_shape[0], task.outputs)

    def forward(self, x):
        return self.after(self.head(x))

    def after(self, y):
        return y


def ending_in(after):
    return type("Ending", (Plain,), {"after": after})


def holding(tensor, persistent=True):
    def build(task):
        model = Plain(task)
        model.register_buffer("held", tensor, persistent)
        return model

    return build


def resizing(self, y):
    self.register_buffer("last", y.detach())
    return y


def hungry(self, y):
    """Asks for more memory than any machine has, for a batch of over four rows."""
    return y + torch.empty(2**60 if len(y) > 4 else 0, dtype=torch.uint8).numel()


squeezed = ending_in(lambda self, y: y.squeeze())
squeezed_early = ending_in(lambda self, y: y.squeeze().log_softmax(dim=1))
two_heads = ending_in(lambda self, y: (y, y) if self.training else y)
detached = ending_in(lambda self, y: y.detach())
in_place = ending_in(lambda self, y: y.sigmoid().mul_(2))
rooted = ending_in(lambda self, y: (-1 - y.abs()).sqrt())
pairs_only = ending_in(lambda self, y: y.view(2, -1))
standardised = ending_in(lambda self, y: y / y.std(dim=0))
growing = ending_in(resizing)
large = ending_in(hungry)
masked = holding(nn.Transformer.generate_square_subsequent_mask(3))
masked_unsaved = holding(nn.Transformer.generate_square_subsequent_mask(3), persistent=False)
small_integers = holding(torch.zeros(3, dtype=torch.int8))
sparse = holding(torch.eye(3).to_sparse())
flagged = holding(torch.ones(3, dtype=torch.bool))


class Silent(Plain):
    def train(self, mode=True):
        super().train(mode)


class Noted(Plain):
    def get_extra_state(self):
        return {"version": 1}


def lazy(task):
    return nn.LazyLinear(task.outputs)


def normed(task, **settings):
    return nn.Sequential(nn.BatchNorm1d(task.input_shape[0], **settings), Plain(task))


def normed_by_batch(task):
    return normed(task, track_running_stats=False)


def weight_normed(task):
    return nn.utils.weight_norm(nn.Linear(task.input_shape[0], task.outputs))
