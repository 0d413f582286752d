"""Put `KANActivation` into a pretrained language model, and fine-tune it beside the unchanged one.

It needs `transformers`, and downloads distilgpt2. The text is the language reference that comes with Python.
"""

import argparse
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fckan_kernels import KANActivation

NAME, BATCH, LENGTH, HELD_OUT_BATCHES = "distilbert/distilgpt2", 4, 64, 4


def add_curves(model):
    """Each block keeps its own activation, and gains eight curves. Returns their parameters."""
    mlps = [block.mlp for block in model.transformer.h]
    for mlp in mlps:
        mlp.act = KANActivation(mlp.c_fc.nf, groups=8, base=mlp.act)
    return [mlp.act.weight for mlp in mlps]


def in_batches(text):
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    rows = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)
    return rows[torch.randperm(len(rows))].split(BATCH)


@torch.no_grad()
def held_out_loss(model):
    return torch.stack([model.eval()(batch, labels=batch).loss for batch in held_out]).mean().item()


def fine_tune(with_curves, with_weights):
    model = AutoModelForCausalLM.from_pretrained(NAME).requires_grad_(with_weights)
    groups = [{"params": list(model.parameters()), "lr": 5e-5}] if with_weights else []
    if with_curves:
        groups.append({"params": add_curves(model), "lr": 3e-3})
    optimizer = torch.optim.Adam(groups, fused=True)
    before = held_out_loss(model)
    torch.manual_seed(0)  # the same dropout for each
    for batch in training:
        optimizer.zero_grad()
        model.train()(batch, labels=batch).loss.backward()
        optimizer.step()
    return (
        sum(each.numel() for each in model.parameters() if each.requires_grad),
        before,
        held_out_loss(model),
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=20)
steps = parser.parse_args().steps

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME)
# Topics quote one another, so each paragraph is taken once.
paragraphs = list(
    dict.fromkeys(" ".join(each.split()) for text in topics.values() for each in text.split("\n\n"))
)
cut = len(paragraphs) * 9 // 10
training = in_batches("\n".join(paragraphs[:cut]))[:steps]
held_out = in_batches("\n".join(paragraphs[cut:]))[:HELD_OUT_BATCHES]

print(f"{'what trains':<24}{'parameters':>12}{'loss before':>13}{'after':>8}")
for label, *choices in (
    ("the unchanged model", False, True),
    ("the model and curves", True, True),
    ("the curves alone", True, False),
):
    count, before, after = fine_tune(*choices)
    print(f"{label:<24}{count:>12,}{before:>13.4f}{after:>8.4f}")
