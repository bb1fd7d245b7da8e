"""Traces a transformer with symbolic sizes, then compiles a training step on jagged batches."""

import torch
import transformers

import symshape as ss
from symshape.nested import nested_tensor


def trace_a_transformer() -> None:
    config = transformers.BertConfig(hidden_size=64, num_attention_heads=4, intermediate_size=128)
    model = transformers.BertModel(config).eval()
    ids = torch.randint(1000, (3, 37))
    trace = ss.trace(model, (ids, torch.ones_like(ids)), shapes=("b, s", "b, s"))

    print("BERT on input_ids (b, s) and attention_mask (b, s)")
    for name, shape in trace.output_shapes.items():
        print(f"  {name}: {shape}")
    for guard in trace.env.guards:
        print(f"  guard {guard}")
    for size in ((1, 200), (8, 600)):
        ids = torch.randint(1000, size)
        try:
            result = trace(ids, torch.ones_like(ids)).last_hidden_state
        except ss.GuardError as error:
            print(f"  at {size}: {error}")
        else:
            expected = model(ids, torch.ones_like(ids)).last_hidden_state
            print(f"  at {size}: differs from eager by {(result - expected).abs().max():.1e}")


def train_on_jagged_batches() -> None:
    embed, head = torch.nn.Linear(4, 16), torch.nn.Linear(16, 1)
    optimizer = torch.optim.Adam([*embed.parameters(), *head.parameters()], lr=0.02)

    @torch.compile(fullgraph=True, dynamic=True)
    def loss_of(batch: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return (head(embed(batch).relu().mean(dim=1)) - target).square().mean()

    print("\nA compiled training step on sequences of different lengths")
    for step in range(61):
        lengths = torch.randint(1, 12, (5 + step % 4,)).tolist()
        sequences = [torch.randn(length, 4) for length in lengths]
        target = torch.stack([sequence.sum(1).mean(0, keepdim=True) for sequence in sequences])
        loss = loss_of(nested_tensor(sequences), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 15 == 0:
            print(f"  step {step:2}: loss {loss.item():.4f} on lengths {lengths}")


if __name__ == "__main__":
    torch.manual_seed(0)
    trace_a_transformer()
    train_on_jagged_batches()
