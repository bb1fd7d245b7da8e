"""Two gloo ranks on loopback, each with lengths of its own, against a loop in one process."""

import datetime
import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from symshape import nested

LENGTHS = [[[3, 1, 5], [2, 2, 7]], [[9, 4, 4], [1, 6, 3]]]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 8), nn.Linear(8, 2)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)

    def forward(self, ids):
        """A label for each token, so that the wrapper sees a jagged result too."""
        x = self.layer(self.embed(ids))
        return self.head(x + x.mean(1, keepdim=True))


def model_and_data():
    torch.manual_seed(0)
    data = [[[torch.randint(10, (n,)) for n in step] for step in rank] for rank in LENGTHS]
    return Classifier().double(), data


def loss_of(model, ids):
    return F.cross_entropy(model(ids).mT, ids % 2, reduction="none").mean(1).mean()


def train(model, steps):
    """The gradients of each step. There are two, since the wrapper regroups after the first."""
    optimizer, gradients = torch.optim.SGD(model.parameters(), lr=0.5), []
    for loss in steps:
        optimizer.zero_grad()
        loss().backward()
        gradients.append([parameter.grad.clone() for parameter in model.parameters()])
        optimizer.step()
    return gradients


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store, patience = (folder / "store").as_uri(), datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", store, patience, world_size=2, rank=rank)
    model, data = model_and_data()
    wrapped = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    steps = [lambda rows=rows: loss_of(wrapped, nested.nested_tensor(rows)) for rows in data[rank]]
    torch.save(train(wrapped, steps), folder / f"{rank}.pt")
    dist.barrier()
    # Freeing the wrapper can deadlock: it holds the GIL while it joins a thread that wants the GIL.
    os._exit(0)


def test_two_ranks_get_the_gradients_of_one_process(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    model, data = model_and_data()
    steps = [
        lambda rows=first + second: sum(loss_of(model, row[None]) for row in rows) / len(rows)
        for first, second in zip(*data, strict=True)
    ]
    expected = train(model, steps)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
