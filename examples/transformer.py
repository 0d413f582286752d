"""Swap a transformer's MLP for an FC-KAN, and teach it to sort digits."""

import torch
from torch import nn

from fckan_kernels import FCKAN

WIDTH, LENGTH, DIGITS = 32, 6, 10


def swap_mlp(layer, hidden):
    """The FC-KAN stands for both linear maps and the activation between them."""
    layer.linear1 = FCKAN([layer.linear1.in_features, hidden, layer.linear2.out_features])
    layer.activation, layer.dropout, layer.linear2 = nn.Identity(), nn.Identity(), nn.Identity()


class Sorter(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(DIGITS, WIDTH)
        self.position = nn.Parameter(torch.randn(LENGTH, WIDTH))
        # `norm_first` keeps the KAN's inputs on its grids.
        layer = nn.TransformerEncoderLayer(WIDTH, 4, dropout=0.0, batch_first=True, norm_first=True)
        # With nested tensors on, eval mode with a padding mask would read `linear1.weight` and crash.
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, DIGITS)

    def forward(self, digits):
        return self.head(self.encoder(self.embedding(digits) + self.position))


torch.manual_seed(0)
model = Sorter()
for layer in model.encoder.layers:
    swap_mlp(layer, hidden=16)

optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
for _ in range(400):
    digits = torch.randint(DIGITS, (64, LENGTH))
    loss = nn.functional.cross_entropy(model(digits).transpose(1, 2), digits.sort().values)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

with torch.no_grad():
    digits = torch.randint(DIGITS, (1000, LENGTH))
    right = model.eval()(digits).argmax(-1) == digits.sort().values
print(f"digits in the right place: {right.float().mean():.1%}")
