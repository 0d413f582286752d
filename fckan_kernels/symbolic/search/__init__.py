"""The search behind `discover`.

A formula is a `tree` of products of powers. The `beam` grows the most promising trees by `moves`, which
linear algebra picks from thousands of `monomials` and `curves`. Each new tree is fitted (`fitting`), made
plain where the data allows (`rounding`), and ranked by its error and its `prices`. `schedule` has the order.
"""
