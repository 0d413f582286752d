"""Making a fitted tree plain: dropping the parts that it can do without, and making its numbers exact."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import prices
from .fitting import Evaluator, covariance, fit
from .sample import FLOOR, Sample
from .simplify import simplify
from .tree import SUM, Array, Product, opened

_EXPONENTS = np.array([0.0, *prices.EXPONENTS])
_EXPONENT_PRICES = np.array([-prices.VARIABLE, *prices.EXPONENTS.values()])
# How far the linearized fit may move an exponent, or a coefficient as a share of itself, before a real fit.
TRUST_RADIUS = 0.6
# A coefficient is only made plain if its relative standard error is under `MAX_DOUBT`. At that error the
# plain value's price may be `LUCK`; a pricier value needs a smaller error, or it would match by chance.
MAX_DOUBT, LUCK = 0.03, 6.0
# The most that a plain coefficient may differ from the fitted one, in squared standard errors.
MAX_SURPRISE = 9.0
# How many real fits one round of rounding may take.
REFITS = 5


class Scored(NamedTuple):
    """A tree with its `error` (a share of the variance, at `knee`), its `price` and their sum, the `cost`."""

    cost: float
    error: float
    price: float
    knee: int
    root: Product


def score(root: Product, sample: Sample, values: Array | None = None) -> Scored:
    error, knee = sample.error(Evaluator(root, sample).point.values if values is None else values)
    price, numbers = prices.price(root, sample)
    if not math.isfinite(error) or numbers > max(1, sample.rows // 3):
        return Scored(math.inf, math.inf, price, 0, root)
    error *= sample.rows / max(sample.rows - numbers, 1)
    price += numbers * prices.number_price(error)
    return Scored(sample.evidence * math.log(error) + price, error, price, knee, root)


def refit(root: Product, sample: Sample, knee: int, steps: int = 12, gain: float = 1e-3) -> Scored:
    """Fit `root` in place, and score it."""
    return score(root, sample, fit(root, sample, knee, steps, gain).point.values)


def release(term: Product, sample: Sample, absent: bool = True) -> None:
    """Let the term's coefficient and exponents be fitted. With `absent`, so are the exponents that are 0."""
    term.exact = False
    term.free |= (term.exponents != 0) & ~sample.signed
    if absent:
        term.free |= sample.positive


def released(root: Product, sample: Sample, absent: bool = True, inner: bool = True) -> Product:
    """A copy in which all numbers are fitted but the redundant. Without `inner`, inner exponents stay."""
    root = opened(root)
    top, *factors = root.all_factors()
    for term in top.terms:
        release(term, sample, absent)
    for factor, base in zip(factors, Evaluator(root, sample).point.bases[1:], strict=True):
        implied = min(factor.terms, key=lambda term: not term.exact) if factor.function == SUM else None
        for term in factor.terms:
            if term is not implied:
                term.exact = False
                if inner and not term.is_constant:
                    release(term, sample, absent and term.has_variables)
        factor.free |= inner and factor.function != "exp" and not factor.is_sum and bool((base > 0).all())
    return root


def _options(evaluator: Evaluator, coefficients: bool) -> tuple[Array, Array, Array]:
    """For each parameter, the plain values that it could take, the steps to them and their prices."""
    point, (first, second), count = evaluator.point, evaluator.ends, len(_EXPONENTS)
    values, costs = np.tile(_EXPONENTS, (evaluator.count, 1)), np.tile(_EXPONENT_PRICES, (evaluator.count, 1))
    now = np.concatenate(
        [np.zeros(first), point.exponents[evaluator.exponents], point.powers[evaluator.powers]]
    )
    steps = values - now[:, None]
    costs[first:] -= prices.FREE_EXPONENT
    costs[:first], costs[second:, 0] = math.inf, math.inf
    for row, (j, k) in enumerate(zip(*evaluator.exponents, strict=True), first):
        if evaluator.sample.signed[k]:
            costs[row] += np.where(evaluator.terms[j].odd[k] == _EXPONENTS % 2, -prices.ABSOLUTE, math.inf)
    for row, j in enumerate(evaluator.coefficients if coefficients else ()):
        if not evaluator.terms[j].free.any() and (value := point.coefficients[j]):
            distances = np.log(prices.COEFFICIENT_VALUES / abs(value)) ** 2
            near = np.argpartition(distances * np.exp(prices.COEFFICIENT_PRICES / 1.5), count)[:count]
            values[row], costs[row] = (
                np.sign(value) * prices.COEFFICIENT_VALUES[near],
                prices.COEFFICIENT_PRICES[near],
            )
            steps[row] = values[row] / value - 1
    return values, steps, costs


def _plan(evaluator: Evaluator, scored: Scored, coefficients: bool) -> list[tuple[int, float, Array]]:
    """The parameters to make plain, surest first.

    Each comes with its value, and with the step by which the others make up for it and for those before it.
    """
    sample, first = evaluator.sample, evaluator.ends[0]
    values, steps, costs = _options(evaluator, coefficients)
    if not np.isfinite(costs).any():
        return []
    spread = covariance(evaluator.jacobian(sample.sensitivity(evaluator.point.values, scored.knee)))
    error, step = scored.error, np.zeros(evaluator.count)
    plan: list[tuple[int, float, Array]] = []
    costs[abs(steps) > TRUST_RADIUS] = math.inf
    while True:
        variances, offsets = abs(spread.diagonal())[:, None] + 1e-300, steps - step[:, None]
        losses, doubts = offsets**2 / variances, np.sqrt(variances * error / sample.evidence)
        gains = prices.number_price(error) - costs - sample.evidence * np.log1p(losses / error)
        lucky = costs[:first] + 2 * np.log(doubts[:first] / MAX_DOUBT) > LUCK
        unsure = (
            (doubts[:first] > MAX_DOUBT) | lucky | (sample.evidence * losses[:first] > MAX_SURPRISE * error)
        )
        gains[:first][unsure] = -math.inf
        rows, best = np.arange(len(gains)), gains.argmax(1)
        distances = np.where(
            gains[rows, best] > 0, abs(offsets[rows, best]) + doubts[:, 0].clip(0, 1), math.inf
        )
        j = int(distances.argmin())
        if not distances[j] < math.inf:
            return plan
        step = step + spread[j] * (offsets[j, best[j]] / variances[j, 0])
        if plan and abs(step[first:]).max(initial=0) > TRUST_RADIUS:
            return plan
        error += losses[j, best[j]]
        spread, costs[j] = spread - np.outer(spread[j], spread[j] / variances[j, 0]), math.inf
        plan.append((j, float(values[j, best[j]]), step))


def _follow(evaluator: Evaluator, plan: list[tuple[int, float, Array]], knee: int) -> Product:
    """A copy of the tree with the plan's parameters fixed, and the others where they then fit best."""
    sample, (first, second), step = evaluator.sample, evaluator.ends, plan[-1][2]
    alone = np.zeros_like(step)
    alone[[j for j, *_ in plan]] = step[[j for j, *_ in plan]]
    copy = Evaluator(evaluator.root.copy(), sample)
    copy.point = min(
        (copy.moved(alone), copy.moved(step)),
        key=lambda point: np.nan_to_num((sample.residuals(point.values, knee) ** 2).sum(), nan=math.inf),
    )
    copy.store()
    for j, value, _ in plan:
        if j < first:
            term = copy.terms[copy.coefficients[j]]
            term.coefficient, term.exact = value, True
        elif j < second:
            term, k = copy.terms[copy.exponents[0][j - first]], copy.exponents[1][j - first]
            term.exponents[k], term.free[k], term.odd[k] = value, False, value % 2 == 1
        else:
            factor = copy.factors[copy.powers[j - second]]
            factor.power, factor.free = value, False
    return copy.root


def _fix_numbers(scored: Scored, sample: Sample, coefficients: bool) -> Scored:
    plan: list[tuple[int, float, Array]] = []
    for _ in range(REFITS):
        if not plan:
            evaluator = Evaluator(scored.root, sample)
            if not (evaluator.count and math.isfinite(scored.cost)):
                break
            if not (plan := _plan(evaluator, scored, coefficients)):
                break
        after = refit(_follow(evaluator, plan, scored.knee), sample, scored.knee)
        if after.cost < scored.cost:
            scored, plan = after, []
        elif not (plan := plan[: len(plan) // 2]):
            break
    return scored


def without_parts(root: Product, sample: Sample) -> Iterator[Product]:
    """Copies of the tree that each lack one term or one factor."""
    evaluator = Evaluator(opened(root), sample)
    for k, inside in enumerate(evaluator.inside):
        for position in range(len(inside) if len(inside) > 1 else 0):
            shorter = evaluator.root.copy()
            del shorter.all_factors()[k].terms[position]
            yield shorter
        if k:
            shorter, host = evaluator.root.copy(), evaluator.hosts[k]
            term = list(shorter.terms())[host]
            del term.factors[k - evaluator.hosts.index(host)]
            usual = np.sort(evaluator.point.bases[k])[sample.rows // 2] ** evaluator.point.powers[k]
            term.coefficient, term.exact = term.coefficient * usual, False
            yield shorter


def removals(scored: Scored, sample: Sample) -> list[tuple[float, Product]]:
    """The tree without each term and factor, and the cost that a linear model expects, least first."""
    options, outer = [], sample.sensitivity(sample.y, scored.knee)
    for root in without_parts(scored.root, sample):
        evaluator = Evaluator(root, sample)
        slopes, misses = evaluator.jacobian(outer), outer * (sample.y - evaluator.point.values)
        misses -= (covariance(slopes) @ (slopes @ misses)) @ slopes
        if math.isfinite(error := float(misses @ misses) + sample.floor):
            price, numbers = prices.price(root, sample)
            options.append(
                (sample.evidence * math.log(error) + price + numbers * prices.number_price(error), root)
            )
    return sorted(options, key=lambda option: option[0])


def _drop_parts(scored: Scored, sample: Sample) -> Scored:
    while math.isfinite(scored.cost) and (options := removals(scored, sample)):
        expected, root = options[0]
        if expected > scored.cost + 10 or (after := refit(root, sample, scored.knee)).cost >= scored.cost:
            break
        scored = after
    return scored


def make_plain(scored: Scored, sample: Sample, coefficients: bool = True) -> Scored:
    """The fitted tree, as plain as its cost allows. Without `coefficients`, those are not rounded."""
    scored = _drop_parts(_fix_numbers(scored, sample, False), sample)
    if scored.root.free_powers():
        scored = _fix_numbers(scored, sample, False)
    if scored.error < 100 * FLOOR:  # only now may a part have shrunk to nothing
        scored = _drop_parts(refit(opened(scored.root), sample, scored.knee), sample)
    scored = _fix_numbers(score(simplify(scored.root.copy(), sample), sample), sample, coefficients)
    return score(simplify(scored.root, sample), sample)


def round_terms(scored: Scored, sample: Sample) -> Scored:
    """The tree, or its outer sum multiplied out if that is plainer: `x + 3.17` for `3.17·(x/3.17 + 1)`."""
    apart = _fix_numbers(score(opened(scored.root), sample), sample, True)
    return min(scored, apart, key=lambda each: each.cost)
