"""Finds in the interpreter what would be a race or a stray access on a GPU.

The interpreter runs programs in turn and a program's threads as one, so both would pass unseen. This notes
every address that a launch touches, with the program and the number of barriers that it has passed.
"""

import contextlib
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter


class _Accesses:
    def __init__(self):
        self.loads, self.stores, self.barriers, self.launches = [], [], 0, 0

    def note(self, kind, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data != 0, pointers.data.shape)].astype(np.int64)
        x, y, z = interpreter.interpreter_builder.grid_idx
        who = np.broadcast_to([(x << 32) + (y << 16) + z, self.barriers], (len(addresses), 2))
        kind.append(np.column_stack([addresses, who]))

    def check(self, arguments):
        loads, stores = (np.concatenate([np.empty((0, 3), np.int64), *k]) for k in (self.loads, self.stores))
        self.loads, self.stores, self.launches = [], [], self.launches + 1
        touched = np.concatenate([loads[:, 0], stores[:, 0]])
        for tensor in tree_leaves(arguments):
            if isinstance(tensor, torch.Tensor):
                last = sum(
                    (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
                )
                offsets = touched - tensor.data_ptr()
                touched = touched[(offsets < 0) | (offsets > last * tensor.itemsize)]
        assert not len(touched), "an access outside every tensor"
        stores = stores[stores[:, 0].argsort()]
        assert (np.diff(stores[:, 0]) > 0).all(), "an element is stored twice"
        loads = loads[np.isin(loads[:, 0], stores[:, 0])]
        writers = stores[np.searchsorted(stores[:, 0], loads[:, 0])]
        assert (loads[:, 1] == writers[:, 1]).all(), "a program loads what another stores"
        assert (loads[:, 2] > writers[:, 2]).all(), "no barrier lies between a store and its load"


@contextlib.contextmanager
def checking_races():
    """Yields an object whose `launches` counts those checked."""
    builder, accesses = interpreter.interpreter_builder, _Accesses()
    load, store = builder.create_masked_load, builder.create_masked_store
    launch = interpreter.GridExecutor.__call__

    def noted_load(pointers, mask, *rest):
        accesses.note(accesses.loads, pointers, mask)
        return load(pointers, mask, *rest)

    def noted_store(pointers, values, mask, *rest):
        accesses.note(accesses.stores, pointers, mask)
        return store(pointers, values, mask, *rest)

    def barrier():
        accesses.barriers += 1

    def checked_launch(executor, *arguments, **options):
        launch(executor, *arguments, **options)
        accesses.check(arguments)

    hooks = {"create_masked_load": noted_load, "create_masked_store": noted_store, "create_barrier": barrier}
    with (
        mock.patch.multiple(builder, **hooks),
        mock.patch.object(interpreter.GridExecutor, "__call__", checked_launch),
    ):
        yield accesses
