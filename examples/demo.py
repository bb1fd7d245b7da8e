"""Finds the sizes at which a model works, exports a transformer, and runs it without padding."""

import torch
import transformers
from torch import nn

import symshape as ss
from symshape.nested import nested_tensor


class SmallUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down, self.up = nn.Conv2d(3, 8, 4, stride=4), nn.ConvTranspose2d(8, 3, 4, stride=4)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.cat([image, self.up(self.down(image))], dim=1)


def find_the_sizes() -> None:
    print("1. At which sizes does this U-Net work?")
    domain = ss.domain(SmallUNet(), (torch.randn(1, 3, 50, 64),), shapes="b, 3, h, w")
    print(f"   h: {domain.accepted('h')}\n   w: {domain.accepted('w')}")
    print(f"   nearest to h=50, w=64: {domain.nearest({'b': 1, 'h': 50, 'w': 64})}")
    for failure in domain.failures:
        print(f"   it raises at {failure.example}: {str(failure.error)[:60]}...")


def export(bert: nn.Module) -> None:
    print("\n2. BERT, exported from one example with a batch of 1")
    program = ss.export(bert, (torch.randint(1000, (1, 37)),), shapes="b, s")
    print(f"   it accepts {', '.join(program.graph_module.meta['custom']['symshape']['accepts'])}")
    for size in ((1, 1), (8, 200)):
        ids = torch.randint(1000, size)
        gap = program.module()(ids).last_hidden_state - bert(ids).last_hidden_state
        print(f"   at {size}, it differs from the model by {gap.abs().max():.1e}")


def run_without_padding(bert: nn.Module) -> None:
    print("\n3. The same BERT on sequences of different lengths, with no padding and no mask")
    rows = [torch.randint(1000, (length,)) for length in (5, 120, 17)]
    results = ss.unpadded(bert)(nested_tensor(rows)).last_hidden_state
    for row, result in zip(rows, results.unbind(), strict=True):
        gap = result - bert(row[None]).last_hidden_state[0]
        print(f"   {len(row):3} tokens differ from a run by themselves by {gap.abs().max():.1e}")


if __name__ == "__main__":
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=128)).eval()
    find_the_sizes()
    export(model)
    run_without_padding(model)
