"""The graph path against eager steps, on a real GPU."""

import copy

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.experiments.augment import Augment
from fckan_kernels.experiments.data import Images
from fckan_kernels.experiments.jobs import train_each, train_on_streams
from fckan_kernels.experiments.recipes import PAPER, Recipe
from fckan_kernels.experiments.settings import Model, Settings
from fckan_kernels.training import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def images():
    # Two full chunks, then one of a whole and a partial batch.
    labels = torch.randint(10, (2 * 1024 + 96 + 64,))
    x = (torch.randn(10, 784)[labels] + torch.randn(len(labels), 784)).tanh()
    return Images(x[64:], labels[64:], x[:64], labels[:64], "made-up").to(torch.device("cuda"))


def trainer(model, images, **options):
    loss = torch.nn.functional.cross_entropy
    return Trainer(model, images.train_x, images.train_y, loss, epochs=3, augment=Augment(0.05), **options)


def test_graphs_train_exactly_as_eager_steps_do(images):
    model = fk.preset("fc_kan", [784, 64, 10], device="cuda")
    eager, graphed = trainer(copy.deepcopy(model), images, cuda_graph=False), trainer(model, images)
    for _ in range(3):
        assert torch.equal(eager.epoch(), graphed.epoch())
    assert len(graphed.graphs) == 2
    assert all(map(torch.equal, eager.model.parameters(), model.parameters()))


def test_an_epoch_never_waits_for_the_gpu(images):
    graphed = trainer(fk.preset("fc_kan", [784, 64, 10], device="cuda"), images)
    first = graphed.epoch()
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = graphed.epoch()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert second[0] < first[0]


def test_runs_that_share_the_gpu_give_what_they_give_alone(images):
    choices = [("fc_kan", PAPER), ("mlp", PAPER), ("fc_kan", Recipe(augment=Augment(0.05, 1, 0.5, 0.5)))]
    runs = [
        Settings("mnist", Model(name), recipe, 3, seed) for seed, (name, recipe) in enumerate(choices * 2)
    ]

    def losses(records):
        return {record["settings"]["seed"]: record["history"]["train_loss"] for record in records}

    assert losses(train_on_streams(runs, lambda _: images, jobs=4)) == losses(
        train_each(runs, lambda _: images)
    )
