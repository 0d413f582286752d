"""Expressions: what `formula`, `discover` and `from_formula` share.

Users give and get sympy expressions, which are parsed (`parse`), evaluated (`program`) and printed
(`printing`). In between, a formula is a `tree`. Its numbers are fitted to a `sample` of rows (`fitting`), and
it is made as plain as the rows allow (`simplify`, `rounding`) by weighing its error against its `prices`.
"""
