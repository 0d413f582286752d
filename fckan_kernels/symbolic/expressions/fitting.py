"""A tree's values, their derivatives in its fitted numbers, and the numbers that fit a sample best."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from ...functions.elementary import ELEMENTARY
from .sample import Sample
from .tree import Array, Product

# A fit ends at this error, where float64's rounding begins to show.
SOLVED = 1e-23


class Point(NamedTuple):
    """The numbers of a tree, and what each of its parts then comes to on every row."""

    coefficients: Array
    exponents: Array
    powers: Array
    terms: Array
    arguments: list[Any]
    bases: list[Any]

    @property
    def values(self) -> Array:
        return self.terms[0]


class Evaluator:
    """`root` laid out in arrays, with its terms and factors in the order of `terms()` and `all_factors()`.

    The parameters are the relative change of each fitted coefficient, then the free exponents and the free
    powers. A step in an exponent keeps the term's value at the variable's geometric mean, so that no step
    depends on the variable's unit.
    """

    def __init__(self, root: Product, sample: Sample) -> None:
        self.root, self.sample, self.terms = root, sample, list(root.terms())
        place = {term: k for k, term in enumerate(self.terms)}
        self.factors = [factor for term in self.terms for factor in term.factors]
        self.hosts = [place[term] for term in self.terms for _ in term.factors]
        self.inside = [[place[term] for term in factor.terms] for factor in self.factors]
        fitted = np.array([not term.exact for term in self.terms])
        self.coefficients = np.flatnonzero(fitted)
        self.exponents = np.nonzero([term.free for term in self.terms])
        self.powers = [k for k, factor in enumerate(self.factors) if factor.free]
        self.ends = len(self.coefficients), len(self.coefficients) + len(self.exponents[0])
        self.count = self.ends[1] + len(self.powers)
        self._pivots = fitted[:, None] * sample.centres
        self._logs = sample.logs[self.exponents[1]] - self._pivots[self.exponents][:, None]
        self._odd = np.array([term.odd for term in self.terms])
        self._signs = None if sample.negative is None else 1 - 2 * (self._odd @ sample.negative % 2)
        self.point = self._at(
            np.array([term.coefficient for term in self.terms]),
            np.array([term.exponents for term in self.terms]),
            np.array([factor.power for factor in self.factors]),
        )

    def _at(self, coefficients: Array, exponents: Array, powers: Array) -> Point:
        terms = np.exp(exponents @ self.sample.logs)
        terms *= coefficients[:, None]
        if self._signs is not None:
            terms *= self._signs
        arguments: list[Any] = [None] * len(powers)
        bases = arguments.copy()
        for k in reversed(range(len(powers))):
            first, *others = self.inside[k]
            arguments[k] = sum((terms[j] for j in others), terms[first])
            bases[k] = ELEMENTARY[self.factors[k].function].numpy(arguments[k])
            power = float(powers[k])
            terms[self.hosts[k]] *= bases[k] if power == 1 else bases[k] ** power
        return Point(coefficients, exponents, powers, terms, arguments, bases)

    def moved(self, step: Array) -> Point:
        coefficients, exponents, powers = self.point[:3]
        coefficients = coefficients.copy()
        coefficients[self.coefficients] *= 1 + step[: self.ends[0]]
        if self.ends[1] > self.ends[0]:
            change = np.zeros_like(exponents)
            change[self.exponents] = step[self.ends[0] : self.ends[1]]
            exponents = exponents + change
            coefficients *= np.exp(-(change * self._pivots).sum(1))
        if self.powers:
            powers = powers.copy()
            powers[self.powers] += step[self.ends[1] :]
        return self._at(coefficients, exponents, powers)

    def effects(self, outer: Array | float) -> tuple[Array, list[Array]]:
        """`outer` times the output's derivative in each term's logarithm, and in each factor's argument."""
        point = self.point
        terms, sums = np.empty_like(point.terms), []
        terms[0] = outer * point.values
        for k, factor in enumerate(self.factors):
            slope = ELEMENTARY[factor.function].derivative(point.arguments[k], point.bases[k])
            sums.append(terms[self.hosts[k]] * (slope / point.bases[k]) * point.powers[k])
            for j in self.inside[k]:
                np.multiply(sums[k], point.terms[j], out=terms[j])
        return terms, sums

    def jacobian(self, outer: Array | float) -> Array:
        """`outer` times the output's derivatives in the parameters, `[parameters, rows]`."""
        terms = self.effects(outer)[0]
        parts = [terms[self.coefficients], terms[self.exponents[0]] * self._logs]
        parts += [terms[self.hosts[k], None] * np.log(self.point.bases[k]) for k in self.powers]
        jacobian = np.concatenate(parts)
        jacobian[~np.isfinite(jacobian)] = 0  # where a factor is 0
        return jacobian

    def store(self) -> None:
        """Write the numbers of `point` into the tree."""
        for term, coefficient, exponents in zip(self.terms, *self.point[:2], strict=True):
            term.coefficient, term.exponents = float(coefficient), exponents.copy()
        for factor, power in zip(self.factors, self.point.powers, strict=True):
            factor.power = float(power)


def evaluate(root: Product, sample: Sample) -> Array:
    return Evaluator(root, sample).point.values


def fit(root: Product, sample: Sample, knee: int, steps: int, gain: float = 1e-3) -> Evaluator:
    """Fit `root` in place by Levenberg-Marquardt, until a step takes less than `gain` of the error away.

    A search takes tens of thousands of steps on a few hundred rows, so this loop keeps to a few NumPy calls
    in place of the PyTorch one that trains networks.
    """
    evaluator = Evaluator(root, sample)
    residuals = sample.residuals(evaluator.point.values, knee)
    error, damping = residuals @ residuals, 1e-4
    if not (evaluator.count and math.isfinite(error)):
        return evaluator
    identity = np.eye(evaluator.count)
    while steps > 0 and error > SOLVED:
        jacobian = evaluator.jacobian(sample.sensitivity(evaluator.point.values, knee))
        curvature, gradient = jacobian @ jacobian.T, jacobian @ residuals
        diagonal = identity * (curvature.diagonal() + 1e-12)
        for _ in range(6):
            steps -= 1
            _, step, failed = dposv(curvature + damping * diagonal, gradient)
            point = evaluator.moved(step)
            misses = sample.residuals(point.values, knee)
            if (after := misses @ misses) < error and not failed:
                break
            damping = max(damping * 10, 1e-7)
        else:
            break
        done = error - after < gain * error and damping < 0.1
        evaluator.point, residuals, error, damping = point, misses, after, max(damping / 10, 1e-13)
        if done:
            break
    evaluator.store()
    return evaluator


def covariance(jacobian: Array) -> Array:
    """Of the parameters, for residuals of variance 1. It is huge along what the rows leave open."""
    curvature = jacobian @ jacobian.T
    sizes = np.sqrt(curvature.diagonal()).clip(1e-30)
    scales = np.outer(sizes, sizes)
    return np.linalg.inv(np.nan_to_num(curvature / scales) + 1e-12 * np.eye(len(sizes))) / scales
