"""First guesses that are polynomials, or ratios of two, each solved for with all its terms at once.

High powers are too alike for `sparse` regression to pick them one at a time.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..expressions import prices
from ..expressions.fitting import Evaluator, covariance, evaluate
from ..expressions.rounding import released
from ..expressions.simplify import simplify
from ..expressions.tree import SUM, Array, Factor, Product, sum_of
from .moves import Mover
from .sparse import MAX_TERMS, WITH_FUNCTIONS, common_functions, least_needed

# The highest degree of a polynomial, and the most terms that it has before the needless are taken away.
MAX_DEGREE, POLYNOMIAL_TERMS = 10, 45
# The highest degree in an exact ratio of polynomials. A matrix counts as having one null vector if its least
# singular value is under `NULL_GAP` of the next.
MAX_RATIO_DEGREE, NULL_GAP = 4, 1e-3
# How many more rows than coefficients the matrix of an exact ratio has.
SPARE_ROWS = 20
# What the surest coefficient of a whole polynomial may be, as fitted, in units of the common factor.
MULTIPLES = np.outer([1, 2, 3], np.linspace(0.8, 1.2, 41)).ravel()


def _by_degree(width: int) -> Iterator[Array]:
    """The exponents of a polynomial's terms, by rising degree."""
    for degree in range(MAX_DEGREE + 1):
        for each in itertools.combinations_with_replacement(np.eye(width), degree):
            yield sum(each, np.zeros(width))


def _whole_multiples(columns: Array, target: Array) -> tuple[float, Array]:
    """A unit, and for each of `columns` a whole number of units, that fit `target` at the least cost.

    Alike columns leave each coefficient vague, but not once the others are fixed. So for each trial unit they
    are rounded one at a time, surest first, with the rest fitted again.
    """
    spread = covariance(columns)
    slopes = spread @ (columns @ target)
    surest = slopes[(slopes**2 / spread.diagonal()).argmax()]
    options, left = np.outer(MULTIPLES, slopes / surest), list(range(len(slopes)))
    while left:
        left.remove(k := min(left, key=lambda k: spread[k, k]))
        options += np.outer(options[:, k].round() - options[:, k], spread[k] / spread[k, k])
        spread = spread - np.outer(spread[k], spread[k] / spread[k, k])
    options = np.nan_to_num(options.round(), posinf=0, neginf=0)
    values = options @ columns
    units = values @ target / ((values**2).sum(1) + 1e-300)
    errors = ((target - units[:, None] * values) ** 2).sum(1) + 1e-300
    own = (prices.TERM + prices.VARIABLE) * (options != 0) + 3 * np.log(abs(options).clip(1))
    best = (len(target) * np.log(errors) + own.sum(1)).argmin()
    return units[best], options[best]


def whole_polynomials(mover: Mover, knee: int) -> Iterator[Product]:
    """One number times a sum of single variables' powers with whole coefficients, for each degree."""
    sample = mover.sample
    outer, units = sample.sensitivity(sample.y, knee), np.eye(sample.width)
    for degree in range(min(MAX_DEGREE, (MAX_TERMS - 1) // sample.width), 2, -1):
        exponents = np.vstack([0 * units[0], *(power * units for power in range(1, degree + 1))])
        columns = outer * sample.monomials(exponents, exponents % 2 == 1)
        unit, wholes = _whole_multiples(columns, outer * sample.y)
        if terms := [Product.of(n, row, exact=True) for n, row in zip(wholes, exponents, strict=True) if n]:
            yield terms[0].constant(unit, Factor(SUM, terms))


def pruned_polynomials(mover: Mover, knee: int, beside: Product | None = None) -> Iterator[Product]:
    """A polynomial of each length, made from a full one by dropping its least needed term each time.

    If a term `beside` is given, each polynomial is fitted to what that term leaves, and is added to it.
    """
    sample, units = mover.sample, np.eye(mover.sample.width)
    count, outer = min(POLYNOMIAL_TERMS, sample.rows // 2), sample.sensitivity(sample.y, knee)
    target, changes = outer * sample.y, np.zeros((0, sample.rows))
    if beside:
        evaluator = Evaluator(released(beside, sample, absent=False, inner=False), sample)
        target, changes = target - outer * evaluator.point.values, evaluator.jacobian(outer)
    # The numbers in `beside` are only nearly right, so whatever a small change of them could explain is
    # projected out of the target and the columns.
    inverse = np.linalg.pinv(changes, 1e-12)
    rows = list(itertools.islice(_by_degree(sample.width), 20 * count))
    rows += [degree * unit for degree in range(MAX_DEGREE + 1) for unit in units]
    exponents = np.unique(rows, axis=0)
    exponents = exponents[np.argsort(exponents.sum(1) * (exponents > 0).sum(1), kind="stable")[:count]]
    while len(exponents):
        columns = outer * sample.monomials(exponents, exponents % 2 == 1)
        slopes, least = least_needed(*(each - each @ inverse @ changes for each in (columns, target)))
        if len(exponents) <= MAX_TERMS:
            yield sum_of([*map(Product.of, slopes, exponents), *([beside.copy()] if beside else [])])
        exponents = np.delete(exponents, least, axis=0)


@functools.cache
def polynomial_terms(width: int, degree: int) -> Array:
    """The exponents of all the terms of a polynomial in `width` variables, `[terms, width]`."""
    return np.array(list(itertools.islice(_by_degree(width), math.comb(width + degree, degree))))


def _exact_ratio(x: Array, y: Array) -> tuple[Array, Array] | None:
    """The exponents and the two rows of coefficients of the `P / Q` of least degree in `x` that equals `y`.

    The coefficients of `P - y·Q = 0` are then the one null vector of a matrix, however alike its columns are.
    """
    units, size = np.median(abs(x), axis=1) + 1e-300, np.median(abs(y)) + 1e-300
    for degree in range(1, MAX_RATIO_DEGREE + 1):
        count = math.comb(len(x) + degree, degree)
        if count > POLYNOMIAL_TERMS or (rows := 2 * count + SPARE_ROWS) > len(y):
            break
        exponents = polynomial_terms(len(x), degree)
        powers = (x[:, None, :rows] / units[:, None, None]) ** np.arange(degree + 1)[:, None]
        values = powers[np.arange(len(x)), exponents.astype(int)].prod(1)
        columns = np.vstack([values, values * (-y[:rows] / size)])
        columns = np.nan_to_num(columns / np.linalg.norm(columns, axis=0))
        norms = np.linalg.norm(columns, axis=1) + 1e-300
        *_, second, least = np.linalg.svd(columns.T / norms, compute_uv=False)
        if least < NULL_GAP * second:
            null = np.linalg.svd(columns.T / norms, full_matrices=False)[2][-1]
            slopes = (null / norms * (abs(null) > 10 * least / second + 1e-9)).reshape(2, count)
            if slopes.any(1).all():
                used = slopes != 0
                slopes = np.where(used, slopes * [[size], [1]] / (units**exponents).prod(1), 0)
                # In the units of a huge or tiny variable, a coefficient may not fit float64.
                return (exponents, slopes) if np.isfinite(slopes).all() and slopes[used].all() else None
    return None


def _ratio(parts: list[Product], exponents: Array, above: Array, below: Array) -> Product:
    """The ratio of two polynomials in `parts`, which have the coefficients `above` and `below`."""
    sums = []
    for slopes, side in ((above, 1), (below, -1)):
        terms = [parts[0].constant(slope) for slope in slopes if slope]
        for term, powers in zip(terms, exponents[slopes != 0], strict=True):
            for k in np.flatnonzero(powers):
                term.multiply(parts[k].copy(), float(powers[k]))
        sums.append(Factor(SUM, terms, side))
    return parts[0].constant(1, *sums)


def exact_ratios(mover: Mover, with_functions: bool) -> Iterator[Product]:
    """A ratio of polynomials that fits exactly, perhaps with one function in the place of its variables."""
    sample, usable = mover.sample, mover.sample.weights > 0
    variables = [Product.of(1, row) for row in np.eye(sample.width)]
    atoms = common_functions(mover, as_factors=False)[:WITH_FUNCTIONS] if with_functions else []
    for atom in [None, *atoms]:
        parts, x = variables, sample.x
        if atom:
            kept = ~atom.variables()
            parts, x = (
                [*itertools.compress(variables, kept), atom],
                np.vstack([x[kept], evaluate(atom, sample)]),
            )
        if found := _exact_ratio(x[:, usable], sample.y[usable]):
            exponents, (above, below) = found
            yield simplify(_ratio(parts, exponents, above, below), sample)
            # The ratio may be plainer as a constant plus another ratio: (2x + 3)/(x + 1) is 2 + 1/(x + 1).
            highest = np.flatnonzero(below)[-1]
            level = above[highest] / below[highest]
            rest = above - level * below
            rest[abs(rest) < 1e-9 * abs(above)] = 0
            if level and rest.any():
                terms = [parts[0].constant(level), _ratio(parts, exponents, rest, below)]
                yield simplify(sum_of(terms), sample)
            return
