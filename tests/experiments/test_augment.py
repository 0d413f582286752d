import pytest
import torch

from fckan_kernels.experiments.augment import Augment


def moves(augment):
    """How far each of many copies of a dot is moved, in pixels."""
    dot = torch.zeros(2000, 28, 28)
    dot[:, 8, 17] = 1
    moved = augment(dot.flatten(1), torch.Generator().manual_seed(0)).view(-1, 28, 28)
    assert dot.sum() == 2000
    centres = [(moved.sum(axis) * torch.arange(28)).sum(1) / moved.sum((1, 2)) for axis in (2, 1)]
    return torch.stack(centres, 1) - torch.tensor([8, 17])


def test_no_distortion_returns_the_images():
    x = torch.rand(5, 784)
    torch.testing.assert_close(Augment()(x, torch.Generator()), x)


def test_shifts_are_whole_pixels_and_reach_every_offset():
    moved = moves(Augment(shift=2))
    assert (moved - moved.round()).abs().max() < 1e-4
    assert set(map(tuple, moved.round().tolist())) == {(a, b) for a in range(-2, 3) for b in range(-2, 3)}


def test_only_a_share_of_the_images_is_distorted():
    still = moves(Augment(jitter=0.1, share=0.25)).abs().amax(1) < 1e-4
    assert still.float().mean() == pytest.approx(0.75, abs=0.04)


def test_a_warp_moves_pixels_by_about_its_size_in_no_set_direction():
    moved = moves(Augment(warp=1))
    assert moved.mean(0).abs().max() < 0.05 and 0.3 < moved.std() < 0.8


def test_flip_mirrors_left_to_right_and_erase_blacks_out_a_square():
    x = torch.rand(200, 28, 28)
    torch.testing.assert_close(Augment(flip=1)(x.flatten(1), torch.Generator()), x.flip(2).flatten(1))
    erased = (Augment(erase=6)(x.flatten(1), torch.Generator().manual_seed(0)) == -1).sum(1)
    assert erased.median() == erased.max() == 36 and erased.min() >= 9
