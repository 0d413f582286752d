"""The same three operators, three times: `reference`, `native` (C++) and `triton`.

Each backend has the modules `contraction`, `edge_sum` and `combine`, each with a `forward` and a
`backward` whose signatures are the reference's. Activations are `[rows, features]`. Any tensor may have
any strides and any floating dtype, and `rows` may be 0. Arithmetic is in float32, or in float64 when the
result is float64. Results are new and contiguous; a gradient has the dtype of what it is the gradient of.
"""
