"""The same operators, three times: `reference`, `native` (C++) and `triton`.

Each backend has the modules `contraction`, `edge_sum`, `combine`, `activation` and `rational`, each with a
`forward` and a `backward` whose signatures are the reference's. Inputs are `[rows, features]`, or
`[..., features]` in `rational`. In the first three they may be `[groups, rows, features]`, and then every
tensor and result has that leading axis. A backend's `serves(operator, function, derivative, grouped)` says
which derivatives and groups it has kernels for. Each backend also has a module `plan`, which runs a whole
network's steps in one call, and `convolution`, which runs one of the first two on the patches of an image.

Any tensor may have any strides and any floating dtype, and `rows` may be 0. Arithmetic is in float32, or in
float64 when the result is float64. Results are new and contiguous; a gradient has the dtype of what it is
the gradient of.
"""
