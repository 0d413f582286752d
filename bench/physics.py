"""The ten physics formulas of `discovery.py`, and what counts as recovering one.

They were fixed before either library was run on them. A formula is recovered if the expression that comes
back, fitted on the inner box, is within `RECOVERED` of the truth on the outer box, as a root mean square
over the truth's standard deviation. An expression that only interpolates does not survive the step outside.
"""

RECOVERED = 1e-3
NEARLY = 1e-2
ROWS = 1000
HIDDEN = 5

# name: (formula in x1, x2, ..., the inner box, the outer box)
FORMULAS = {
    "kinetic energy": ("x1*x2**2/2", [(1, 5), (1, 5)], [(0.5, 7), (0.5, 7)]),
    "Coulomb's law": ("x1*x2/(4*pi*x3**2)", [(1, 5), (1, 5), (1, 3)], [(0.5, 7), (0.5, 7), (0.7, 4)]),
    "pendulum period": ("2*pi*sqrt(x1/x2)", [(0.5, 3), (2, 12)], [(0.2, 5), (1, 20)]),
    "radioactive decay": ("x1*exp(-0.7*x2)", [(1, 5), (0, 3)], [(0.5, 7), (-1, 5)]),
    "relativistic mass": ("x1/sqrt(1 - x2**2)", [(1, 5), (0, 0.9)], [(0.5, 7), (-0.5, 0.97)]),
    "torque": ("x1*x2*sin(x3)", [(1, 5), (1, 5), (0, 5)], [(0.5, 7), (0.5, 7), (-1, 7)]),
    "Snell's law": ("asin(x1*sin(x2))", [(0.3, 0.9), (0.2, 1.5)], [(0.1, 0.97), (0.05, 2.5)]),
    "velocity addition": (
        "(x1 + x2)/(1 + x1*x2)",
        [(-0.8, 0.8), (-0.8, 0.8)],
        [(-0.95, 0.95), (-0.95, 0.95)],
    ),
    "thin lens": ("1/(1/x1 + 1/x2)", [(1, 5), (1, 5)], [(0.5, 8), (0.5, 8)]),
    "distance": ("sqrt(x1**2 + x2**2)", [(1, 5), (1, 5)], [(-2, 8), (-2, 8)]),
}
