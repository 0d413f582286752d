"""Random distortions of square images, many at a time."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

# A warp is a sum of products of two cosines, each of up to this many half waves across the image.
WARP_HALF_WAVES = 3
BLACK = -1.0
# How many images a CPU warps at a time, so that their sampling grids stay in its cache.
CPU_IMAGES = 128


@functools.cache
def _fields(side: int, device: torch.device) -> Tensor:
    """`[fields, pixels]`: 1, the two coordinates, then smooth ripples whose squares sum to about 1."""
    axis = (2 * torch.arange(side, dtype=torch.float32) + 1) / side - 1
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    waves = torch.cos(torch.arange(1, WARP_HALF_WAVES + 1)[:, None] * (axis + 1) * math.pi / 2)
    ripples = (waves[:, None, :, None] * waves[None, :, None, :]).flatten(0, 1) * 2 / WARP_HALF_WAVES
    return torch.cat([torch.stack([torch.ones_like(x), x, y]), ripples]).flatten(1).to(device)


@dataclass(frozen=True)
class Augment:
    """Each amount is the limit of a uniform draw, made afresh for every image."""

    jitter: float = 0.0
    """Added to each entry of the identity map: rotation, scale and shear."""
    shift: int = 0
    """Whole pixels, along each axis."""
    warp: float = 0.0
    """Pixels of smooth elastic displacement."""
    share: float = 1.0
    """The share of the images that get the three distortions above."""
    flip: float = 0.0
    """The share of the images that are mirrored."""
    erase: int = 0
    """The side of a square that is blacked out, somewhere in every image."""

    def __call__(self, x: Tensor, generator: torch.Generator) -> Tensor:
        rows, side = len(x), math.isqrt(x.shape[1])
        fields = _fields(side, x.device)[: None if self.warp else 3]
        # Each pixel's source position is a random sum of the fields, so one matrix product gives them all.
        amounts = x.new_empty(rows, 2, len(fields)).uniform_(-1, 1, generator=generator)
        amounts[..., 0].mul_(self.shift + 0.5).round_().clamp_(-self.shift, self.shift).mul_(2 / side)
        amounts[..., 1:3].mul_(self.jitter)
        amounts[..., 3:].mul_(self.warp * 2 / side)
        if self.share < 1:
            amounts.mul_(x.new_empty(rows, 1, 1).bernoulli_(self.share, generator=generator))
        amounts.diagonal(1, 1, 2).add_(1)
        if self.flip:
            amounts[:, 0].mul_(1 - 2 * x.new_empty(rows, 1).bernoulli_(self.flip, generator=generator))
        images = x.new_empty(rows, 1, side, side)
        step = CPU_IMAGES if x.is_cpu else rows
        for source, amount, target in zip(
            x.split(step), amounts.split(step), images.split(step), strict=True
        ):
            grid = (amount @ fields).view(-1, 2, side, side).permute(0, 2, 3, 1)
            target.copy_(
                nn.functional.grid_sample(
                    source.view_as(target), grid, padding_mode="border", align_corners=False
                )
            )
        if self.erase:
            centres = x.new_empty(rows, 2, 1).uniform_(0, side - 1, generator=generator)
            inside = ((torch.arange(side, device=x.device) - centres).abs() < self.erase / 2).to(x.dtype)
            images[:, 0].lerp_(x.new_full((), BLACK), inside[:, 0, :, None] * inside[:, 1, None, :])
        return images.flatten(1)
