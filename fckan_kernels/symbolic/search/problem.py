"""One output's rows: which of them a search sees, and a tree's errors and printed form on them."""

import math
from collections.abc import Sequence

import numpy as np
import sympy

from ..expressions.convert import to_sympy
from ..expressions.fitting import Evaluator, covariance, evaluate, fit
from ..expressions.prices import price
from ..expressions.program import ORIGINALS, Program, fewest_digits, finish, substitute
from ..expressions.rounding import Scored, refit
from ..expressions.sample import FLOOR, Sample
from ..expressions.tree import Array, Product
from ..result import shifts, spreads
from .rewrites import familiar

# The most rows that structures are chosen on, and that the final constants are fitted on.
JUDGED_ROWS, FITTED_ROWS = 2000, 20_000
# With fewer rows than this, a fifth is too few to measure an error on and too many to spare. All
# are then searched, and errors come from cross-validation in this many folds.
FEW_ROWS, FOLDS = 100, 10
# A ratio of polynomials with fewer operations than this is also tried in factors.
MAX_FACTORED = 20
# A formula has a pole if at some row it is this many ranges of the target away from the target's middle.
WILD = 100


def searched_rows(rows: int) -> int:
    """How many of the first rows a search sees."""
    return rows if rows < FEW_ROWS else rows - rows // 5


def _evaluated(kind: type, *arguments: sympy.Expr) -> sympy.Expr:
    return ORIGINALS.get(kind, kind)(*arguments, evaluate=kind is not sympy.Abs)


class Problem:
    """`y` in the variables `x - origins`. A variable that is never positive is searched as its negative.

    The rows are shuffled, and `order` is where each stood in the user's table. `is_differenced` says that `y`
    is a finite difference of a variable, and so has a smooth error of its own.
    """

    def __init__(
        self,
        x: Array,
        y: Array,
        weights: Array,
        order: Array,
        symbols: Sequence[sympy.Symbol],
        origins: Array,
        is_differenced: bool,
    ) -> None:
        self.is_differenced = is_differenced
        self.symbols, self.origins, self.spread = symbols, origins, float(spreads(y[None], weights)[0])
        self._columns = x - origins[:, None]
        signs = np.where((self._columns <= 0).all(1), -1, 1)
        x, self._variables = (
            self._columns * signs[:, None],
            [s * int(k) for s, k in zip(symbols, signs, strict=True)],
        )
        self.whole, split = Sample.of(x, y, weights), searched_rows(len(y))
        self.seen, self.fitted = (
            self.whole.take(slice(min(split, JUDGED_ROWS))),
            self.whole.take(slice(FITTED_ROWS)),
        )
        self.held = self.whole.take(slice(split, None)) if split < len(y) else None
        counts = np.array([len(np.unique(column)) for column in self.seen.x])
        self._indicators, self._fewest_values = counts <= 2, int(counts.min())
        self.in_order = self.whole.take(np.argsort(order)[:FITTED_ROWS])

    def error(self, values: Array, sample: Sample) -> float:
        """The root mean square error, as a share of the spread."""
        squares = np.average(((values - sample.y) / self.spread) ** 2, weights=sample.weights)
        return math.sqrt(squares) if math.isfinite(squares) else math.inf

    def size(self, root: Product) -> int:
        return int(to_sympy(familiar(root, self.fitted), self._variables, self.whole.signed).count_ops())

    def is_tame(self, root: Product) -> bool:
        """Whether it has no gap or pole at any row. This looks at no held-out target."""
        low, high = self.seen.y.min(), self.seen.y.max()
        values = evaluate(root, self.whole)
        return bool((abs(values - (low + high) / 2) <= WILD * (high - low + self.spread)).all())

    def fits_limits(self, root: Product, max_size: int) -> bool:
        return self.is_tame(root) and self.size(root) <= max_size

    def has_pole(self, root: Product) -> bool:
        """Whether a denominator changes its sign, and so has a zero between the rows."""
        evaluator = Evaluator(root, self.fitted)
        parts = zip(evaluator.factors, evaluator.point.arguments, evaluator.point.bases, strict=True)
        below = [
            np.cos(u) if f.function == "tan" else base
            for f, u, base in parts
            if f.power < 0 or f.function == "tan"
        ]
        divides = any((term.exponents[self.whole.signed] < 0).any() for term in evaluator.terms)
        return divides or any(each.min() < 0 < each.max() for each in below)

    def _settings(self, root: Product) -> Array | None:
        """For each searched row, a number for its values of the tree's variables. Replicates share one.

        `None` if all those variables are indicators, which leave nothing to predict between their values.
        """
        used = self.seen.x[root.variables() & ~self._indicators]
        return (
            np.unique(self.seen.x[root.variables()], axis=1, return_inverse=True)[1].ravel()
            if len(used)
            else None
        )

    def interpolates(self, root: Product) -> bool:
        """Whether it is more than a line, and has more fitted numbers than half of the distinct inputs."""
        numbers = price(root, self.seen)[1]
        if numbers <= max(2, self._fewest_values // 2):
            return False
        settings = self._settings(root)
        return settings is not None and numbers > (settings.max() + 1) // 2

    def predictions(self, trees: Sequence[Scored]) -> tuple[Array, Sample]:
        """The first tree's values on rows that it was not fitted to, and those rows.

        In cross-validation each fold fits all of `trees` and chooses again, so that a lucky choice shows.
        Replicates are held out together.
        """
        sample, settings = self.seen, self._settings(trees[0].root)
        if self.held is not None and (settings is None or settings.max() + 1 >= searched_rows(FEW_ROWS)):
            return evaluate(trees[0].root, self.held), self.held
        values, folds = (
            np.empty(sample.rows),
            (np.arange(sample.rows) if settings is None else settings) % FOLDS,
        )
        for fold in np.unique(folds):
            rest = sample.take(folds != fold)
            fitted = [refit(each.root.copy(), rest, each.knee) for each in trees]
            costs = [
                rest.rows * math.log(new.error) + old.price for new, old in zip(fitted, trees, strict=True)
            ]
            values[folds == fold] = evaluate(fitted[int(np.argmin(costs))].root, sample)[folds == fold]
        return values, sample

    def _plainest(self, root: Product) -> sympy.Expr:
        expression = to_sympy(familiar(root, self.fitted), self._variables, self.whole.signed)
        scale, rest = expression.as_coeff_Mul()
        roots = any(not each.exp.is_Integer for each in rest.atoms(sympy.Pow))
        if roots or rest.has(sympy.Float, sympy.Function) or rest.count_ops() >= MAX_FACTORED:
            return expression
        return min(
            scale * sympy.factor(rest), expression, key=lambda each: (each.count_ops(), len(str(each)))
        )

    def expression(self, root: Product, knee: int) -> tuple[sympy.Expr, list[tuple[float, float]]]:
        """In sympy, with no more digits than matter, and each constant with its standard error."""
        sample, program = self.fitted, Program([self._plainest(root)])
        columns = dict(zip(self.symbols, self._columns[:, :FITTED_ROWS], strict=True))
        (values,), slopes = program.jacobian(columns, program.constants)

        def error_with(constants: Array) -> float:
            return float((sample.residuals(program(columns, constants)[0], knee) ** 2).sum())

        error = error_with(program.constants)
        allowed = error * (1 + 0.1 / min(sample.rows, 100)) + FLOOR / 10
        constants = fewest_digits(program.constants, lambda trial: error_with(trial) <= allowed)
        spread = covariance(slopes[:, 0] * sample.sensitivity(values, knee)).diagonal()
        doubts = np.sqrt(abs(spread) * error / max(sample.rows - len(constants), 1))
        # Multiplying out may have made a whole number of two fitted ones.
        whole = (constants % 1 == 0) & (abs(constants) < 1e4) & (doubts < 1e-6)
        doubts = np.maximum(doubts, abs(constants - program.constants))  # rounding may have moved it further
        numbers = [
            int(each) if exact else each for each, exact in zip(constants.tolist(), whole, strict=True)
        ]
        (expression,) = program.rebuild(numbers, _evaluated)
        if self.origins.any():
            origins = dict(zip(self.symbols, self.origins.tolist(), strict=True))
            expression = substitute(expression, shifts(origins), finish)
        return expression, list(zip(constants[~whole].tolist(), doubts[~whole].tolist(), strict=True))

    def final(self, tree: Scored) -> Product:
        """The tree with its constants fitted on all the rows."""
        root = fit(tree.root.copy(), self.fitted, tree.knee, 20, 1e-6).root
        return root if self.is_tame(root) else tree.root
