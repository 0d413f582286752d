"""The one tolerance of the kernel tests."""

import torch

# A kernel may be this many times as far from float64 as plain PyTorch is at the same dtype. The worst of a
# few elements varies by more than a factor of two between two equally good orders of summation.
SLACK = 4
# PyTorch can be exact by luck, so its error counts as at least this many roundings of the largest value.
ROUNDINGS = {torch.float64: 256, torch.float32: 4, torch.bfloat16: 0.5, torch.float16: 0.5}


def assert_as_accurate(actual, plain, exact, label=""):
    """`actual` is about as near to `exact` (float64) as `plain` is, which PyTorch computed in its dtype."""
    if exact is None:
        assert actual is None, label
        return
    assert (actual.shape, actual.dtype) == (plain.shape, plain.dtype), label
    if exact.numel() == 0:
        return
    exact = exact.detach().cpu()
    error, plain_error = ((t.detach().cpu().double() - exact).abs().max().item() for t in (actual, plain))
    rounding = torch.finfo(actual.dtype).eps * exact.abs().max().item()
    allowed = SLACK * max(plain_error, ROUNDINGS[actual.dtype] * rounding) + 1e-28  # where tails are cut
    assert error <= allowed, f"{label}: error {error:.3g}, allowed {allowed:.3g}, PyTorch's {plain_error:.3g}"
