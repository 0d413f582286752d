"""The formulas of one output: the columns that are searched, the choice, and the errors on held-out rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy

from ..expressions.program import Program, finish, substitute
from ..expressions.tree import Array, Term
from ..result import Candidate, Constant, origin, spreads
from . import smoother
from .beam import Beam
from .fitting import covariance, evaluate, fit
from .prices import size
from .rewrites import familiar
from .rounding import Scored, make_plain, refit, released
from .sample import FLOOR, Sample, warped
from .schedule import EVIDENCE, Search
from .to_sympy import to_sympy
from .verdict import Verdict, judge

MAX_VARIABLES, MAX_SMOOTHED = 10, 60
# Rows for choosing among structures, and for the final constants.
JUDGED_ROWS, FITTED_ROWS = 2000, 20_000
# A column's powers are worth searching up to this many standard deviations from 0. Past it they are lines.
NEAR_ENOUGH = 400
# Fewer held-out rows than this measure an error too roughly alone.
FEW_HELD_OUT = 30
# A ratio of polynomials with fewer operations is also tried in factors.
MAX_FACTORED = 20


class Found(NamedTuple):
    chosen: Candidate
    candidates: list[Candidate]
    constants: list[Constant]
    verdict: Verdict


def held_out_rows(rows: int) -> int:
    """How many of the last rows a search does not see."""
    return max(rows // 5, 1)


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


class Problem:
    """`y` in the variables `x - origins`, searched on all but the `held_out_rows`."""

    def __init__(
        self, x: Array, y: Array, weights: Array, symbols: Sequence[sympy.Symbol], origins: Array
    ) -> None:
        x = x - origins[:, None]
        self.symbols, self.origins, self.spread = symbols, origins, float(spreads(y[None], weights)[0])
        self.whole = Sample(x, y, weights, (x < 0).any(1), (x == 0).any(1))
        self.split = len(y) - held_out_rows(len(y))
        self.seen, self.held = (
            self.whole.take(rows) for rows in (slice(self.split), slice(self.split, None))
        )
        self.fitted = self.whole.take(slice(FITTED_ROWS))

    def search(self, functions: frozenset[str], max_size: int) -> Beam:
        return Search(self.seen.take(slice(JUDGED_ROWS)), functions, max_size).run()

    def error(self, root: Term, sample: Sample) -> float:
        squares = np.average((evaluate(root, sample) - sample.y) ** 2, weights=sample.weights)
        return math.sqrt(squares) / self.spread if math.isfinite(squares) else math.inf

    def size(self, root: Term) -> int:
        return int(to_sympy(familiar(root, self.fitted), self.symbols, self.whole.signed).count_ops())

    def is_tame(self, root: Term) -> bool:
        """Whether it has no gap or pole at any row. This looks at no held-out target."""
        low, high = self.seen.y.min(), self.seen.y.max()
        values = evaluate(root, self.whole)
        return bool((abs(values - (low + high) / 2) <= 100 * (high - low + self.spread)).all())

    def held_out_error(self, tree: Scored) -> float:
        error = self.error(tree.root, self.held)
        if self.held.rows >= FEW_HELD_OUT:
            return error
        # Each row in turn is then also left out of the constants, to first order, and the worse error counts.
        sample = self.whole
        evaluator = fit(tree.root.copy(), sample, tree.knee, 20)
        slopes = evaluator.jacobian(sample.sensitivity(evaluator.point.values, tree.knee))
        leverage = (slopes * (covariance(slopes) @ slopes)).sum(0).clip(0, 0.99)
        misses = (evaluator.point.values - sample.y) / (1 - leverage)
        return max(error, math.sqrt(np.average(misses**2, weights=sample.weights)) / self.spread)

    def _expression(self, root: Term, knee: int) -> tuple[sympy.Expr, list[tuple[float, float]]]:
        """In sympy, with no more digits than matter, and each constant with its standard error."""
        sample = self.fitted
        expression = to_sympy(familiar(root, sample), self.symbols, sample.signed)
        scale, rest = expression.as_coeff_Mul()
        roots = any(not each.exp.is_Integer for each in rest.atoms(sympy.Pow))
        if not (roots or rest.has(sympy.Float, sympy.Function)) and rest.count_ops() < MAX_FACTORED:
            expression = min(expression, scale * sympy.factor(rest), key=sympy.count_ops)
        program, columns = Program([expression]), dict(zip(self.symbols, sample.x, strict=True))
        (values,), slopes = program.jacobian(columns, program.constants)
        error = float((sample.residuals(values, knee) ** 2).sum())
        for digits in range(3, 18):
            constants = np.array([float(f"{value:.{digits}g}") for value in program.constants])
            after = (sample.residuals(program(columns, constants)[0], knee) ** 2).sum()
            if after <= error * (1 + 0.1 / min(sample.rows, 100)) + FLOOR / 10:
                break
        spread = covariance(slopes[:, 0] * sample.sensitivity(values, knee)).diagonal()
        doubts = np.sqrt(abs(spread) * error / max(sample.rows - len(constants), 1))
        shifted = {
            s: s - (int(at) if at.is_integer() else at)
            for s, at in zip(self.symbols, self.origins.tolist(), strict=True)
            if at
        }
        # Multiplying out may have made a whole number of two fitted ones.
        whole = (constants % 1 == 0) & (abs(constants) < 1e4) & (doubts < 1e-6)
        numbers = [
            int(each) if exact else each for each, exact in zip(constants.tolist(), whole, strict=True)
        ]
        (expression,) = program.rebuild(numbers, _evaluated)
        if shifted:
            expression = substitute(expression, shifted, finish)
        return expression, list(zip(constants[~whole].tolist(), doubts[~whole].tolist(), strict=True))

    def report(self, tree: Scored, output: int, knee: int) -> tuple[Candidate, list[Constant]]:
        """The tree with its held-out error, and only then its constants fitted on all the rows."""
        held_out = self.held_out_error(tree)
        root = fit(tree.root.copy(), self.fitted, knee, 20, 1e-6).root
        if self.held.rows < FEW_HELD_OUT and not root.factors:  # a few more rows can settle an exponent
            again = make_plain(refit(released(root, self.whole, absent=False), self.whole, knee), self.whole)
            root = again.root if (again.root.variables() == root.variables()).all() else root
        root = root if self.is_tame(root) else tree.root
        expression, constants = self._expression(root, knee)
        candidate = Candidate(
            expression, int(expression.count_ops()), self.error(root, self.whole), held_out, output
        )
        return candidate, [Constant(*each, output) for each in constants]


def _evaluated(kind: type, *arguments: sympy.Expr) -> sympy.Expr:
    return kind(*arguments, evaluate=kind is not sympy.Abs)


def _front(problem: Problem, trees: list[Scored], max_size: int) -> list[tuple[int, float, Scored]]:
    """By size, each tree that is closer on the seen rows than all shorter ones, with that size and error."""
    front: list[tuple[int, float, Scored]] = []
    for tree in sorted(trees, key=lambda each: (size(each.root), each.error)):
        if (not front or tree.error < 0.98 * front[-1][2].error) and problem.is_tame(tree.root):
            count = problem.size(tree.root)
            if count <= max_size:
                front = [each for each in front if each[0] < count]
                front.append((count, problem.error(tree.root, problem.seen), tree))
    return front


@np.errstate(all="ignore")
def find(
    x: Array,
    y: Array,
    weights: Array,
    symbols: Sequence[sympy.Symbol],
    *,
    output: int,
    functions: frozenset[str],
    max_size: int,
    tolerance: float,
) -> Found:
    """`x` is `[variables, rows]`, with the rows in random order and the `held_out_rows` last."""
    seen = min(len(y) - held_out_rows(len(y)), JUDGED_ROWS)
    if not np.ptp(y[:seen]):
        value, error = float(y[0]), math.sqrt(np.mean((y[seen:] - y[0]) ** 2)) / float(spreads(y[None])[0])
        only = Candidate(
            sympy.Integer(value) if value.is_integer() else sympy.Float(value), 0, 0.0, error, output
        )
        return Found(only, [only], [], Verdict(not error, "the target is the same in all the rows searched"))
    useful = _useful(x[:, :seen], y[:seen])
    x, symbols = x[useful], [symbols[k] for k in useful]
    origins = np.array([origin(column) for column in x])
    choices = [origins * (abs(origins) > NEAR_ENOUGH * x.std(1))]
    choices += [origins] if (origins != choices[0]).any() else []
    searched = []
    for each in choices:
        problem = Problem(x, y, weights, symbols, each)
        searched.append((problem, problem.search(functions, max_size)))
        if searched[-1][1].exact:
            break
    problem, beam = min(searched, key=lambda pair: pair[1].best.cost)

    for tree in beam.ranked():
        if problem.is_tame(tree.root) and problem.size(tree.root) <= max_size:
            break
        del beam.trees[tree.root.key()]
    chosen, trees = beam.best, beam.ranked()
    verdict = judge(beam, problem.error(chosen.root, problem.seen), problem.held_out_error(chosen))
    front = _front(problem, trees, max_size)
    if verdict.approximate:
        # What is no law is wanted for its squared error and its brevity.
        plain = beam.sample.with_target(beam.sample.y, beam.sample.weights)
        front = _front(problem, [refit(tree.root.copy(), plain, 0) for *_, tree in front], max_size) or front
        enough = min(
            front, key=lambda each: min(EVIDENCE, seen) * math.log(each[2].error) + each[2].price / 2
        )[1]
        chosen = next(tree for _, error, tree in front if error <= enough + min(tolerance, enough))
    best, constants = problem.report(chosen, output, chosen.knee)
    others = [problem.report(tree, output, tree.knee)[0] for *_, tree in front if tree is not chosen]
    by_size = {each.size: each for each in [*others, best] if each.size <= max_size or each is best}
    return Found(best, [by_size[count] for count in sorted(by_size)], constants, verdict)
