"""Live layers with each library's tensors, attributes and calls, under other names.

`test_convert.py` holds them to the outputs that were recorded from the libraries themselves.
"""

import math
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F


def drawn(*shape):
    return nn.Parameter(torch.randn(shape) / 3)


def fixed(values):
    return nn.Parameter(values, requires_grad=False)


def knots(size, order, low, high):
    return low + (high - low) / size * torch.arange(-order, size + order + 1)


def splines(x, t, order):
    x = x[..., None]
    values = ((t[..., :-1] <= x) & (x < t[..., 1:])).to(x.dtype)
    for degree in range(1, order + 1):
        along = (x - t[..., :-degree]) / (t[..., degree:] - t[..., :-degree])
        values = (along * values)[..., :-1] + ((1 - along) * values)[..., 1:]
    return values


class Efficient(nn.Module):
    def __init__(self, i, o, size=5, order=3, span=(-1, 1), activation=nn.SiLU, scaler=True):
        super().__init__()
        self.in_features, self.out_features, self.grid_size, self.spline_order = i, o, size, order
        self.enable_standalone_scale_spline, self.base_activation = scaler, activation()
        self.register_buffer("grid", knots(size, order, *span).repeat(i, 1))
        self.base_weight, self.spline_weight = drawn(o, i), drawn(o, i, size + order)
        if scaler:
            self.spline_scaler = drawn(o, i)

    @property
    def scaled_spline_weight(self):
        return self.spline_weight * (
            self.spline_scaler[..., None] if self.enable_standalone_scale_spline else 1
        )

    def b_splines(self, x):
        return splines(x, self.grid, self.spline_order)

    def forward(self, x):
        base = F.linear(self.base_activation(x), self.base_weight)
        return base + F.linear(self.b_splines(x).flatten(-2), self.scaled_spline_weight.flatten(1))

    @torch.no_grad()
    def update_grid(self, x, margin=0.01):
        spread = torch.linspace(-1, 1, self.grid.shape[1]).sinh()
        self.grid.copy_(x.mean(0)[:, None] + (3 * x.std(0)[:, None] + margin) * spread)
        self.spline_weight.data.mul_(0.9)

    def regularization_loss(self, strength=1.0):
        return strength * self.spline_weight.abs().mean(-1).sum()


class Stack(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x, update_grid=False):
        for layer in self.layers:
            if update_grid:
                layer.update_grid(x)
            x = layer(x)
        return x


class Gaussians(nn.Module):
    def __init__(self, count, reach, denominator=None):
        super().__init__()
        self.grid = fixed(torch.linspace(-reach, reach, count))
        self.denominator = denominator or 2 * reach / (count - 1)

    def forward(self, x):
        return torch.exp(-(((x[..., None] - self.grid) / self.denominator) ** 2))


class Fast(nn.Module):
    def __init__(self, i, o, count=8, denominator=None, activation=F.silu):
        super().__init__()
        self.layernorm, self.rbf = nn.LayerNorm(i), Gaussians(count, 2.0, denominator)
        self.spline_linear = nn.Linear(i * count, o, bias=False)
        self.base_activation, self.base_linear = activation, nn.Linear(i, o)

    def forward(self, x, use_layernorm=True):
        bumps = self.rbf(self.layernorm(x) if use_layernorm else x)
        return self.spline_linear(bumps.flatten(-2)) + self.base_linear(self.base_activation(x))


class Faster(nn.Module):
    """`version` is "plain", "scaled", "cuda", or "published" for the one whose backward pass is off."""

    def __init__(self, i, o, count=8, version="plain"):
        super().__init__()
        self.layernorm, self.rbf, self.version = nn.LayerNorm(i), nn.Module(), version
        self.rbf.grid, self.rbf.inv_denominator = (
            fixed(torch.linspace(-1.2, 0.2, count)),
            fixed(torch.tensor(0.5)),
        )
        self.spline_linear = nn.Linear(i * count, o, bias=False)

    def forward(self, x):
        z, rate = self.layernorm(x), self.rbf.inv_denominator
        z = z.detach().lerp(z, rate) if self.version == "published" else z
        bumps = (
            1
            - ((z[..., None] - self.rbf.grid) * (rate if self.version in ("scaled", "cuda") else 1)).tanh()
            ** 2
        )
        return self.spline_linear((bumps.mT if self.version == "cuda" else bumps).flatten(1))


class Plain(nn.Module):
    def __init__(self, i, o):
        super().__init__()
        self.layernorm, self.base_activation, self.base_weight = nn.LayerNorm(i), nn.SiLU(), drawn(o, i)

    def forward(self, x):
        return self.base_activation(F.linear(self.layernorm(x), self.base_weight))


class Mixed(Plain):
    def __init__(self, i, o, size=5, order=3):
        super().__init__(i, o)
        self.spline_order, self.rbf = order, Gaussians(size + order, 1.5)
        self.spline_weight = drawn(o, i * (size + order))
        self.register_buffer("grid", knots(size, order, -1.5, 1.5).repeat(i, 1))

    def curve(self, name, z):
        if name == "base":
            return F.linear(self.base_activation(z), self.base_weight)
        bases = self.rbf(z) if name == "rbf" else splines(z, self.grid, self.spline_order)
        return F.linear(bases.flatten(1), self.spline_weight)

    def forward(self, x):
        return sum(self.curve(name, self.layernorm(x)) for name in ("base", "bs", "rbf"))


def wavelets(layer, x, name, weight):
    u = ((x[:, None] if x.dim() == 2 else x) - layer.translation) / layer.scale
    if name == "shannon":
        return (weight * (u / math.pi).sinc() * torch.hamming_window(u.shape[-1], False).to(u)).sum(2)
    return (weight * -u * (-u * u / 2).exp()).sum(2)


class Branches(Mixed):
    def __init__(self, i, o, functions):
        super().__init__(i, o)
        self.func_list, self.scale, self.translation = functions, nn.Parameter(torch.ones(o, i)), drawn(o, i)

    def forward(self, stack):
        pairs = zip(self.func_list, self.layernorm(stack), strict=True)
        return torch.stack(
            [wavelets(self, z, f, self.base_weight) if f == "dog" else self.curve(f, z) for f, z in pairs]
        )


class Combined(Stack):
    def __init__(self, widths, functions=("dog", "bs")):
        super().__init__(Branches(i, o, functions) for i, o in pairwise(widths))
        self.func_list, self.combined_type = list(functions), "quadratic"
        self.concat_weight = drawn(widths[-1], len(functions) * widths[-1])

    def forward(self, x):
        stack = super().forward(x.expand(len(self.func_list), *x.shape))
        return stack.sum(0) + stack.prod(0) + stack.square().sum(0)


class Wavy(nn.Module):
    def __init__(self, i, o, wavelet="dog"):
        super().__init__()
        self.wavelet_type, self.bn = wavelet, nn.BatchNorm1d(o)
        self.scale, self.translation = nn.Parameter(torch.ones(o, i)), drawn(o, i)
        self.weight1, self.wavelet_weights = drawn(o, i), drawn(o, i)

    def forward(self, x):
        return self.bn(wavelets(self, x, self.wavelet_type, self.wavelet_weights))


class Polynomial(nn.Module):
    def __init__(self, i, o, degree=4):
        super().__init__()
        self.inputdim, self.cheby_coeffs = i, drawn(i, o, degree + 1)
        self.register_buffer("arange", torch.arange(degree + 1))

    def forward(self, x):
        angles = x.reshape(-1, self.inputdim, 1).tanh().acos()
        return torch.einsum("big,iog->bo", (angles * self.arange).cos(), self.cheby_coeffs)


class Edges(nn.Module):
    def __init__(self, i, o, size=5, order=3):
        super().__init__()
        self.k, self.base_fun, self.grid = order, nn.SiLU(), fixed(knots(size, order, -1, 1).repeat(i, 1))
        self.coef, self.scale_base, self.scale_sp = drawn(i, o, size + order), drawn(i, o), drawn(i, o)
        self.mask = fixed((torch.rand(i, o) > 0.3).float())

    def forward(self, x):
        curves = torch.einsum("big,iog->bio", splines(x, self.grid, self.k), self.coef)
        edges = self.mask * (self.scale_base * self.base_fun(x)[..., None] + self.scale_sp * curves)
        return edges.sum(1), x[:, None].expand_as(edges.mT), edges.mT, curves.mT


class Graph(nn.Module):
    """pykan's network, whose only symbolic function is the sine."""

    def __init__(self, widths):
        super().__init__()
        self.symbolic_enabled, self.mult_arity, self.input_id = True, 2, torch.arange(widths[0])
        self.act_fun, self.symbolic_fun = nn.ModuleList(), nn.ModuleList()
        for depth, (i, o) in enumerate(pairwise(widths)):
            symbolic = nn.Module()
            symbolic.mask, symbolic.affine = fixed(torch.zeros(o, i)), drawn(o, i, 4)
            symbolic.funs_name = [["sin"] * i for _ in range(o)]
            self.act_fun.append(Edges(i, o))
            self.symbolic_fun.append(symbolic)
            for name in ("subnode_scale", "subnode_bias", "node_scale", "node_bias"):
                setattr(self, f"{name}_{depth}", fixed(torch.randn(o)))

    def forward(self, x, singularity_avoiding=False):
        x, self.acts = x[:, self.input_id], []
        for depth, (layer, symbolic) in enumerate(zip(self.act_fun, self.symbolic_fun, strict=True)):
            a, b, c, d = symbolic.affine.unbind(2)
            x = layer(x)[0] + (symbolic.mask * (c * (a * x[:, None] + b).sin() + d)).sum(2)
            for kind in ("subnode", "node"):
                x = x * getattr(self, f"{kind}_scale_{depth}") + getattr(self, f"{kind}_bias_{depth}")
            self.acts.append(x)
        return x


class Conv(nn.Module):
    def __init__(
        self, input_dim, output_dim, kernel_size, axes=2, groups=1, grid_size=5, dropout=0, norm=None,
        activation=nn.GELU, **geometry,
    ):  # fmt: skip
        super().__init__()
        i, o, conv = input_dim // groups, output_dim // groups, getattr(nn, f"Conv{axes}d")
        norm = norm or getattr(nn, f"InstanceNorm{axes}d")

        def for_each_group(kind, *arguments, **keywords):
            return nn.ModuleList(kind(*arguments, **keywords) for _ in range(groups))

        self.base_conv = for_each_group(conv, i, o, kernel_size, bias=False, **geometry)
        self.spline_conv = for_each_group(conv, i * (grid_size + 3), o, kernel_size, bias=False, **geometry)
        self.layer_norm, self.prelus = for_each_group(norm, o), for_each_group(nn.PReLU)
        self.dropout = getattr(nn, f"Dropout{axes}d")(dropout) if dropout else None
        self.outdim, self.base_activation, self.grid = output_dim, activation(), knots(grid_size, 3, -1, 1)

    def forward(self, x):
        outputs = []
        for g, part in enumerate(x.chunk(len(self.prelus), dim=1)):
            bases = splines(part, self.grid.to(x.dtype), 3).movedim(-1, 2).flatten(1, 2)
            y = self.base_conv[g](self.base_activation(part)) + self.spline_conv[g](bases)
            y = self.prelus[g](self.layer_norm[g](y))
            outputs.append(self.dropout(y) if self.dropout else y)
        return torch.cat(outputs, dim=1)


class Rational(nn.Module):
    def __init__(self, num_groups=4, signed=False):
        super().__init__()
        self.num_groups, self.inner = num_groups, torch.clone if signed else torch.abs
        self.weight_numerator, self.weight_denominator = drawn(1, 6), drawn(num_groups, 4)

    def forward(self, input):
        assert input.dim() == 3
        powers = input.unflatten(2, (self.num_groups, -1))[..., None] ** torch.arange(6)
        below = (self.inner(powers[..., 1:5]) * self.weight_denominator[:, None].abs()).sum(-1)
        return ((powers * self.weight_numerator).sum(-1) / (1 + below)).flatten(2)
