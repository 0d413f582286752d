"""The formulas of one output: the rows and columns that are searched, and the choice among the trees."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy

from ..expressions.fitting import evaluate
from ..expressions.prices import price, size
from ..expressions.rounding import Scored, make_plain, refit, score
from ..expressions.sample import Sample, warped
from ..expressions.tree import Array
from ..result import Candidate, Constant, origin, spreads
from . import Limits, smoother
from .problem import JUDGED_ROWS, Problem, searched_rows
from .schedule import EVIDENCE, FINALISTS, Search
from .verdict import Assessment, Verdict

# The most variables that are searched, and that a smooth fit chooses those from.
MAX_VARIABLES, MAX_SMOOTHED = 10, 60
# A target whose size is past this power of ten is searched in its own unit, or its squares could overflow.
MAX_DECADES = 100
# Replicates are averaged if that leaves this many rows. Fewer means would not show how noisy they are.
MIN_MEANS = 30
# The most held-out error, as a share of the spread, of an untrusted formula that keeps its pole. A pole that
# was fitted to one outlier has about 1.
MAX_POLE_ERROR = 0.5
# For each `edge_order` of `np.gradient`, how closely a target has to match it, as a share of its largest
# value. Order 2 is stricter, because a true derivative on fine steps is close to it at the ends too.
GRADIENT_MATCH = {1: 1e-6, 2: 1e-9}
# A table with fewer rows than this is not checked for that match, since it cannot spare its ends.
MIN_DIFFERENCED = 10


class Found(NamedTuple):
    chosen: Candidate
    candidates: list[Candidate]
    constants: list[Constant]
    verdict: Verdict


def _useful(x: Array, y: Array) -> Array:
    """The variables to search: all that vary, or of many, those that a smooth fit leans on most."""
    kept = np.flatnonzero(np.ptp(x, axis=1) > 0)
    if len(kept) > MAX_SMOOTHED:
        ranks = smoother.ranks(np.vstack([x[kept], y]))
        links = np.maximum(abs(ranks[:-1] @ ranks[-1]), abs((ranks[:-1] ** 2 - 1) @ ranks[-1]))
        kept = kept[np.argsort(-links)[:MAX_SMOOTHED]]
    while len(kept) > MAX_VARIABLES:
        slopes = smoother.gradients(x[kept], warped(y, float(np.median(abs(y))) or math.inf))[1]
        effects = np.linalg.norm(slopes, axis=1) * x[kept].std(1)
        kept = kept[np.argsort(-effects)[: max(MAX_VARIABLES, len(kept) // 3)]]
    return np.sort(kept) if len(kept) else np.zeros(1, dtype=int)


def _is_differenced(x: Array, y: Array) -> bool:
    """Whether `y` is what `np.gradient` gives for one of the variables, at some even step."""
    y = y / (abs(y).max() or 1)
    for column in x if len(y) >= MIN_DIFFERENCED and np.ptp(y) else ():
        for order, match in GRADIENT_MATCH.items():
            slopes = np.gradient(column, edge_order=order)  # type: ignore[call-overload]
            if abs(y - slopes * (slopes @ y / (slopes @ slopes))).max() < match:
                return True
    return False


def _replicates(x: Array, y: Array, weights: Array, seed: int) -> tuple[Array, Array, Array, float]:
    """Rows with equal inputs as one, shuffled: where each first stands, its mean and its total weight.

    The last result is the scatter of the rows about those means, as a share of the spread.
    """
    _, first, group = np.unique(x, axis=1, return_index=True, return_inverse=True)
    if len(first) < MIN_MEANS:
        first = group = np.arange(len(y))
    group, totals = group.ravel(), np.bincount(group.ravel(), weights)
    means = y[first] + np.bincount(group, weights * (y - y[first][group])) / totals
    scatter = math.sqrt(np.average(((y - means[group]) / spreads(y[None], weights)) ** 2, weights=weights))
    order = np.argsort(first)[np.random.default_rng(seed).permutation(len(first))]
    return first[order], means[order], totals[order], scatter


def _front(problem: Problem, trees: list[Scored], max_size: int) -> list[Scored]:
    """By size, each tree that is closer on the searched rows than all shorter ones."""
    front: list[tuple[int, Scored]] = []
    for tree in sorted(trees, key=lambda each: (size(each.root), each.error)):
        closer = not front or tree.error < 0.98 * front[-1][1].error
        if closer and problem.is_tame(tree.root) and (count := problem.size(tree.root)) <= max_size:
            front = [*(each for each in front if each[0] < count), (count, tree)]
    return [tree for _, tree in front]


def _shortened(
    problem: Problem, sample: Sample, trees: list[Scored], limits: Limits, is_trajectory: bool = False
) -> list[Scored]:
    """The trees without their parts that are below the tolerance, best first."""
    # Each of these samples ignores errors below a multiple of the tolerance. `coarse` decides which parts
    # stay, `fine` ranks the trees, and `finest` rounds their numbers. On a trajectory, a tree that is closer
    # than the tolerance may only be following the error of differencing, so that gains it little.
    coarse, fine, finest = (
        sample.with_evidence(EVIDENCE, (share * limits.tolerance) ** 2)
        for share in (2, 1 if is_trajectory else 1 / 3, 0.1)
    )
    found = []
    for tree in trees:
        short = make_plain(
            refit(tree.root.copy(), coarse, min(tree.knee, len(sample.knees) - 1)), coarse, coefficients=False
        )
        if math.isfinite(short.cost) and problem.fits_limits(short.root, limits.max_size):
            rounded = make_plain(refit(short.root, finest, short.knee), finest)
            found.append(score(rounded.root, sample))
    return sorted(found, key=lambda each: score(each.root, fine).cost) or trees


def _has_doubtful_pole(problem: Problem, tree: Scored, tolerance: float) -> bool:
    """Whether it has a pole between the rows, and does not both fit closely and predict held-out rows."""
    return problem.has_pole(tree.root) and not (
        tree.error < tolerance**2 and problem.error(*problem.predictions([tree])) < MAX_POLE_ERROR
    )


def _choose(problem: Problem, trees: list[Scored], limits: Limits) -> tuple[list[Scored], Verdict]:
    """The trees that came into question, with the chosen one first, and the verdict on it."""
    best = Assessment(problem, trees, limits.tolerance)
    verdict = best.verdict()
    if (best.is_exact and not problem.is_differenced) or (verdict.trusted and not best.is_trajectory):
        return trees[:FINALISTS], verdict
    finalists = [*trees[: FINALISTS // 2], *_front(problem, trees, limits.max_size)]
    finalists, seen = list({id(each): each for each in finalists}.values()), problem.seen
    short = _shortened(problem, seen, finalists, limits, best.is_trajectory)
    if best.is_exact and size(short[0].root) >= size(trees[0].root):
        return trees[:FINALISTS], verdict  # the exact tree has no part that only follows the differencing
    verdict = Assessment(problem, [*short, *trees], limits.tolerance).verdict()
    if verdict.approximate:  # an approximation is fitted by absolute error, even if the noise is relative
        short = _shortened(problem, seen.with_target(seen.y, seen.weights), [*short[:1], *finalists], limits)
    if not verdict.trusted:
        short = [each for each in short if not _has_doubtful_pole(problem, each, limits.tolerance)] or short
    return short[:FINALISTS], verdict


@np.errstate(all="ignore")
def find(
    x: Array,
    y: Array,
    weights: Array,
    symbols: Sequence[sympy.Symbol],
    output: int,
    limits: Limits,
    seed: int,
) -> Found:
    """`x` is `[variables, rows]`, with the rows in the user's order."""
    # The first and last differences are one-sided, and a search would fit each one's error with a pole.
    if is_differenced := _is_differenced(x, y):
        x, y, weights = x[:, 1:-1], y[1:-1], weights[1:-1]
    if not (np.ptp(y) and np.ptp(x, axis=1).any()):
        varies = bool(np.ptp(y))
        value = float(np.average(y, weights=weights) if varies else y[0])
        number = sympy.Integer(value) if value.is_integer() and abs(value) < 2**53 else sympy.Float(value)
        only = Candidate(number, 0, float(varies), float(varies), output)
        reason = "no input varies" if varies else "the target is the same in all the rows"
        return Found(only, [only], [], Verdict(not varies, reason, varies))
    decades = max(math.floor(math.log10(abs(y).max())), -307)
    unit = 10.0**decades if abs(decades) > MAX_DECADES else 1.0
    order, y, weights, scatter = _replicates(x, y / unit, weights, seed)
    seen = min(searched_rows(len(y)), JUDGED_ROWS)
    useful = _useful(x[:, order[:seen]], y[:seen])
    x, symbols = x[useful][:, order], [symbols[k] for k in useful]

    # A column far from 0 may be a date, whose law is in its distance from an origin, or it may barely vary.
    origins, searched = np.array([origin(column) for column in x]), []
    for each in [0 * origins, origins][: 1 + origins.any()]:
        problem = Problem(x, y, weights, order, symbols, each, is_differenced)
        beam = Search(problem.seen, limits.functions, limits.max_size).run(limits.give_up)
        searched.append((problem, beam))
        if beam.exact and price(beam.best.root, problem.seen)[1] <= 1:
            break
    problem, beam = min(searched, key=lambda pair: score(pair[1].best.root, pair[0].seen).cost)
    trees = [each for each in beam.ranked() if not problem.interpolates(each.root)] or [beam.constant]
    while trees[1:] and not problem.fits_limits(trees[0].root, limits.max_size):
        del trees[0]
    finalists, verdict = _choose(problem, trees, limits)

    def report(choices: list[Scored]) -> tuple[Candidate, list[Constant]]:
        """The first of `choices` fitted to all the rows, with the held-out error from before that fit."""
        root = problem.final(choices[0])
        errors = (
            problem.error(evaluate(root, problem.whole), problem.whole),
            problem.error(*problem.predictions(choices)),
        )
        error, held_out = (math.hypot(each * math.sqrt(max(1 - scatter**2, 0)), scatter) for each in errors)
        expression, constants = problem.expression(root, choices[0].knee)
        if unit != 1:  # the unit joins the formula's leading number
            scale, rest = expression.as_coeff_Mul()
            expression = sympy.Mul(float(scale) * unit, *[rest] * (rest != 1), evaluate=False)
            constants = [(v * unit, e * unit) if v == float(scale) else (v, e) for v, e in constants]
        candidate = Candidate(expression, int(expression.count_ops()), error, held_out, output)
        return candidate, [Constant(*each, output) for each in constants]

    best, constants = report(finalists)
    others = [report([tree])[0] for tree in _front(problem, trees, limits.max_size)]
    by_size = {each.size: each for each in [*others, best] if each.size <= limits.max_size or each is best}
    return Found(best, [by_size[count] for count in sorted(by_size)], constants, verdict)
