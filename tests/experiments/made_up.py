"""Small data sets, laid out as torchvision keeps MNIST and Fashion-MNIST."""

import struct

import torch


def write_idx(path, values):
    header = struct.pack(f">{values.dim() + 1}I", 0x800 + values.dim(), *values.shape)
    path.write_bytes(header + values.to(torch.uint8).numpy().tobytes())


def write_images(folder, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for name in ("MNIST", "FashionMNIST"):
        raw = folder / name / "raw"
        raw.mkdir(parents=True, exist_ok=True)
        shapes = torch.rand(10, 4, 4, generator=generator).repeat_interleave(7, 1).repeat_interleave(7, 2)
        for split, rows in (("train", 100), ("t10k", 30)):
            labels = torch.arange(rows) % 10
            images = 200 * shapes[labels] + 55 * torch.rand(rows, 28, 28, generator=generator)
            write_idx(raw / f"{split}-images-idx3-ubyte", images)
            write_idx(raw / f"{split}-labels-idx1-ubyte", labels)
