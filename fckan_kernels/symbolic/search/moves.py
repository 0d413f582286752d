"""The ways in which a tree can grow, and which of them a linear model expects to pay."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from ..expressions import prices
from ..expressions.fitting import Evaluator, evaluate
from ..expressions.rounding import Scored, release, released
from ..expressions.sample import Sample
from ..expressions.tree import SUM, Array, Factor, Product, sum_of
from .monomials import Monomials
from .screen import Screen
from .templates import Families, Family, along

# A direction is a monomial that a new curve may take as its argument. Each way of ranking the directions
# contributes this many at each place in a tree.
DIRECTIONS = 2
# How many families of curves are proposed along each direction.
FAMILIES = 4
# The screen cannot tell smooth curves apart, so this many along the best direction are all fitted: as the
# first factor of a monomial, and as a further factor of a longer formula.
FIRST_FACTORS, LATER_FACTORS = 40, 8
# How many curves are fitted in the place of one term of a sum.
REPLACEMENTS = 20
# The kind of the moves that are fitted whatever their cost.
ALWAYS = ("always",)
# How many rows, summed over directions, the cache of curves holds. A row takes about 2 kB.
CACHED_ROWS = 20_000
# Functions to put around a whole formula, with the largest argument that each starts at.
WRAPPERS = {"arcsin": 0.9, "tanh": 1.0, "arctan": 1.5, "sin": 1.2, "exp": 0.5}


class Move(NamedTuple):
    """`build` makes the grown tree. Only the best few moves of one `kind` are worth fitting."""

    cost: float
    kind: tuple
    build: Callable[[], Product]


class Site(NamedTuple):
    """Where to add a term, and the `effect` on the residuals of adding 1 there.

    The new term joins the sum of `factor`, times the monomial of `term` if that is given. With no `factor`,
    all of `term` is multiplied by 1 plus the new term.
    """

    factor: int | None
    term: int | None
    effect: Array


class Mover:
    """Proposes the moves of trees on one sample, with the given `functions`."""

    def __init__(self, sample: Sample, functions: frozenset[str], monomials: Monomials | None = None) -> None:
        self.sample, self.functions, self.monomials = sample, functions, monomials or Monomials(sample)
        self._along = functools.lru_cache(max(8, CACHED_ROWS // sample.rows))(
            lambda direction: along(np.array(direction), sample, functions)
        )

    def for_target(self, sample: Sample) -> "Mover":
        """For other values of `y` on the same rows."""
        mover = Mover(sample, self.functions, self.monomials)
        mover._along = self._along
        return mover

    def _costs(self, screen: Screen, gains: Array, price: Array | float, numbers: int) -> Array:
        # The screen is only linear, so a gain above 99.8 % counts as that much.
        errors = screen.error * np.maximum(1 - gains, 0.002) + 1e-300
        return self.sample.evidence * np.log(errors) + price + numbers * prices.number_price(screen.error)

    def _directions(self, screen: Screen, effect: Array, gains: Array) -> list[tuple]:
        """The directions along which the residuals bend, follow a monomial, or change smoothly."""
        table, evidence = self.monomials, self.sample.evidence
        bends = (
            evidence * np.log1p(-screen(table.bends, effect)[0].clip(0, 0.99)) + table.direction_prices / 2
        )
        ratios = screen.residuals * effect / (effect**2 + np.median(effect**2) + 1e-300)
        ratios = np.tanh(ratios / (3 * np.median(abs(ratios)) + 1e-300)).astype(np.float32)
        ordered = (ratios - ratios.mean())[table.orders]
        alike = np.einsum("ij,ij->i", ordered[:, 2:], ordered[:, 1:-1] + ordered[:, :-2]) / (
            2 * ratios.var() + 1e-30
        )
        smooth = table.direction_prices[: len(alike)] / 2 - alike.clip(0) ** 2 / len(ratios)
        found = [table.directions[k] for costs in (bends, smooth) for k in np.argsort(costs)[:DIRECTIONS]]
        found += [table.direction_of(table.exponents[k]) for k in np.argsort(gains)[:DIRECTIONS]]
        found = [-each if (each[self.sample.has_zero] < 0).any() else each for each in found]
        return list(dict.fromkeys(tuple(each + 0.0) for each in found if each.any()))

    def _best(
        self, screen: Screen, families: Families, effect: Array, numbers: int, count: int = FAMILIES
    ) -> Iterator[tuple]:
        """The few best families, each with its cost, its best member and that one's coefficient."""
        if families.members:
            gains, slopes = screen(families.bank, effect)
            costs = self._costs(
                screen, np.maximum.reduceat(gains, families.starts[:-1]), families.prices, numbers
            )
            for k in np.argsort(costs)[:count]:
                start = families.starts[k]
                member = int(gains[start : families.starts[k + 1]].argmax())
                yield float(costs[k]), families.members[k], member, float(slopes[start + member])

    def _add(self, root: Product, site: Site, new: Product, shift: bool = False) -> Product:
        root, new = root.copy(), new.copy()
        if shift:
            new.factors[0].terms.append(new.constant(0.05))
        host = None if site.term is None else list(root.terms())[site.term]
        if site.factor is None:
            assert host is not None
            host.factors.append(Factor(SUM, [new.constant(1, exact=True), new]))
            return root
        if host is not None:
            new.multiply(host.bare())
            new.exact = False
        root.all_factors()[site.factor].terms.append(new)
        return root

    def _multiply(
        self, root: Product, j: int, effect: Array, family: Family, member: int, power: float, free: bool
    ) -> Product:
        root, factor = root.copy(), family.factor(member, 1.0)
        bases = evaluate(root.constant(1, factor), self.sample)
        if factor.function == "exp":
            factor.terms[0].coefficient *= power
            bases = evaluate(root.constant(1, factor), self.sample)
        elif (bases > 0).all():
            factor.power, factor.free = float(np.clip(power, -4, 4)), free
        else:
            factor.power = float(np.clip(round(power), -2, 4) or np.sign(power) or 1)
        host = list(root.terms())[j]
        host.factors.append(factor)
        # The term's coefficient and exponents start where they cancel most of the new factor.
        release(host, self.sample)
        logs = (self.sample.logs - self.sample.centres[:, None])[host.free]
        rest = np.vstack([np.ones(self.sample.rows), logs]) * abs(effect)
        added = np.nan_to_num(factor.power * np.log(abs(bases) + 1e-300) * abs(effect))
        level, *changes = np.linalg.lstsq(rest.T, -added, rcond=1e-6)[0]
        host.exponents[host.free] += changes
        host.coefficient *= np.exp(level - self.sample.centres[host.free] @ changes)
        if j == 0:
            values = evaluate(root, self.sample)
            host.coefficient *= np.sign(np.sign(values * self.sample.y).sum()) or 1
        elif np.median(bases**factor.power) < 0:
            host.coefficient *= -1
        return root

    def _sites(self, evaluator: Evaluator, outer: Array) -> Iterator[Site]:
        terms, sums = evaluator.effects(outer)
        for k, inside in enumerate(evaluator.inside):
            if not any(evaluator.terms[j].is_constant for j in inside):
                yield Site(k, None, sums[k])
            for j in inside:
                term = evaluator.terms[j]
                if term.factors:
                    yield Site(None, j, terms[j])
                if term.has_variables or not term.factors:
                    yield Site(k, j, sums[k] * evaluate(term.bare(), self.sample))

    def _additions(
        self, root: Product, site: Site, screen: Screen, label: str, directions: list[tuple] | None = None
    ) -> Iterator[Move]:
        table, effect = self.monomials, np.nan_to_num(site.effect, posinf=0, neginf=0)
        gains, slopes = screen(table.bank, effect)
        costs = self._costs(screen, gains, table.prices + prices.TERM, 1)
        for k in np.argsort(costs)[:2]:
            new = Product.of(slopes[k] * table.units[k], table.exponents[k])
            yield Move(float(costs[k]), (label, "monomial"), functools.partial(self._add, root, site, new))
        for direction in directions or self._directions(screen, effect, costs):
            for cost, family, member, slope in self._best(screen, self._along(direction)[0], effect, 2):
                new, kind = root.constant(slope, family.factor(member)), (label, family.template.function)
                yield Move(cost, kind, functools.partial(self._add, root, site, new))
                if family.template.function in ("sin", "cos"):
                    yield Move(cost, (label, "phase"), functools.partial(self._add, root, site, new, True))

    def _at_plain_powers(self, screen: Screen, families: Families, effect: Array) -> list[tuple]:
        """Each family at each plain power, with the member that is best at that power. Cheapest first."""
        gains, slopes = screen(families.bank, effect)
        options = []
        for family, start, end in zip(families.members, families.starts, families.starts[1:], strict=False):
            for size in (1, 0.5, 2) if family.template.function == SUM and not family.template.plus else (1,):
                ratios = size / abs(slopes[start:end])
                shares = np.nan_to_num(gains[start:end] * ratios * (2 - ratios), nan=-math.inf)
                member = int(shares.argmax())
                # Fitting will still improve the member's scale, so it gets half of the best one's lead.
                gain = (shares[member] + gains[start:end].max()) / 2
                cost = self._costs(screen, gain, family.price + prices.exponent_price(size), 1)
                options.append((float(cost), family, member, size * np.sign(slopes[start + member])))
        return sorted(options, key=lambda option: option[0])

    def _products(
        self, root: Product, j: int, effect: Array, screen: Screen, offset: float, plain: int = 0
    ) -> Iterator[Move]:
        effect = np.nan_to_num(effect, posinf=0, neginf=0)
        costs = self._costs(screen, screen(self.monomials.bank, effect)[0], self.monomials.prices, 1)
        least, best = math.inf, None
        for direction in self._directions(screen, effect, costs):
            families = self._along(direction)[1]
            for cost, family, member, power in self._best(screen, families, effect, 1):
                least, best = (cost, families) if cost < least else (least, best)
                build = functools.partial(self._multiply, root, j, effect, family, member, power, True)
                yield Move(
                    cost + offset, ("times", j == 0, family.template.function, family.template.plus), build
                )
        options = self._at_plain_powers(screen, best, effect)[:plain] if best and plain else []
        for cost, family, member, power in options:
            build = functools.partial(self._multiply, root, j, effect, family, member, power, False)
            yield Move(cost + offset, ALWAYS, build)

    def _wrapped(self, root: Product, values: Array, cost: float) -> Iterator[Move]:
        largest = abs(values).max()
        for function, end in WRAPPERS.items():
            if function in self.functions:
                inner = root.copy()
                inner.coefficient, inner.exact = inner.coefficient * end / largest, False
                whole = root.constant(largest / end, Factor(function, [inner]))
                yield Move(cost, ALWAYS, whole.copy)
        if (values > 0).all():
            yield Move(cost, ALWAYS, root.constant(1, Factor(SUM, [root], 1.0, True)).copy)

    def _as_it_is(self, parent: Scored) -> Evaluator:
        """`parent` with all its coefficients as fitted numbers, and its plain exponents fixed."""
        root = released(parent.root, self.sample, absent=False, inner=False)
        for term in root.terms():
            term.free &= term.exponents % 0.5 != 0
        return Evaluator(root, self.sample)

    def summands(self, parent: Scored) -> list[Move]:
        """The moves that add a monomial, or a curve of one variable, to the whole formula. Cheapest first."""
        evaluator, outer = self._as_it_is(parent), self.sample.scales[0]
        screen = Screen(evaluator.jacobian(outer), outer * (self.sample.y - evaluator.point.values))
        directions = list(map(tuple, np.eye(self.sample.width)))
        moves = self._additions(evaluator.root, Site(0, None, outer), screen, "sum", directions)
        return sorted(moves, key=lambda move: move.cost)

    def replacements(self, parent: Scored, variable: int) -> Iterator[Product]:
        """`parent` with each kind of curve in the place of its terms in `variable` alone."""
        root, outer = released(parent.root, self.sample, absent=False, inner=False), self.sample.scales[0]
        terms, direction = root.factors[0].terms, np.eye(self.sample.width)[variable]
        others = [term for term in terms if term.variables().tolist() != direction.tolist()]
        if len(others) == len(terms):
            return
        rest = sum_of(
            [*(term for term in others if not term.is_constant), root.constant(self.sample.y.std())]
        )
        columns = np.array([evaluate(term, self.sample) for term in rest.factors[0].terms])
        screen = Screen(columns * outer, self.sample.y * outer)
        families = self._along(tuple(direction))[0]
        for _, family, member, slope in self._best(screen, families, outer, 2, REPLACEMENTS):
            grown = rest.copy()
            grown.factors[0].terms.append(root.constant(slope, family.factor(member)))
            yield grown

    def _tuned(self, family: Family, member: int, screen: Screen) -> Factor:
        """The member's factor, with its rate `a` scaled by 1/2 to 2 so that its logarithm fits best.

        A fit of the whole tree would need hundreds of steps to find that rate, since the tree's other numbers
        have to move with it.
        """
        template, exponents, a, b = family.template, family.exponents, family.a[member], family.b[member]
        scaled = a * self.sample.monomials(exponents, exponents % 2 == 1)

        def error(stretch: float) -> float:
            column = self.sample.scales[0] * np.log(abs(template.values(stretch * scaled + b)))
            column -= screen.basis @ (column @ screen.basis)
            left = screen.residuals - column * (column @ screen.residuals / (column @ column))
            return float(np.nan_to_num(left @ left, nan=screen.error))

        best = minimize_scalar(error, bounds=(0.5, 2), options={"xatol": 1e-3})
        return template.build(a * (best.x if best.fun < error(1) else 1), b, exponents, 1.0)

    def logarithms(self, with_monomial: bool) -> Iterator[Product]:
        """Guesses `a + b·log(monomial · factor)`, perhaps plus a monomial, by linear regression."""
        sample, outer, table = self.sample, self.sample.scales[0], self.monomials
        one, count = Product.of(1, np.zeros(sample.width)), int(sample.positive.sum())
        added, known = [one], np.vstack([sample.logs[sample.positive], np.ones(sample.rows)])
        screen = Screen(known * outer, sample.y * outer)
        costs = self._costs(screen, screen(table.bank, outer)[0], table.prices, 1)
        directions = self._directions(screen, outer, costs)
        if with_monomial:
            added.append(Product.of(1, table.exponents[costs.argmin()]))
            known = np.vstack([known, evaluate(added[1], sample)])
            screen = Screen(known * outer, sample.y * outer)
        options = [
            each
            for direction in directions
            for each in self._best(screen, self._along(direction)[1], outer, 1, FIRST_FACTORS)
        ]
        options.sort(key=lambda each: each[0])
        tuned = ([self._tuned(family, k, screen)] for _, family, k, _ in options[:FIRST_FACTORS])
        for factors in itertools.chain([[]], tuned):
            inner = one.constant(1, *factors, exact=True)
            inner.coefficient = float(np.sign(evaluate(inner, sample)[0]))
            columns = np.vstack([known, np.log(evaluate(inner, sample))]) * outer
            sizes = np.linalg.norm(columns, axis=1) + 1e-300
            if np.isfinite(sizes).all() and (factors or count):
                slopes = np.linalg.lstsq(columns.T / sizes, sample.y * outer, rcond=1e-10)[0] / sizes
                # The logarithm's coefficient stands for the factor's power, or else for the largest exponent.
                scale = abs(slopes[-1]) if factors else max(slopes[:count], key=abs)
                inner.exponents[sample.positive] = slopes[:count] / scale
                inner.free = sample.positive & (inner.exponents != 1)
                for factor in factors:
                    factor.power = float(np.sign(slopes[-1]))
                terms = [
                    Product.of(slope, each.exponents)
                    for slope, each in zip(slopes[count:], added, strict=False)
                ]
                yield sum_of([*terms, one.constant(scale, Factor("log", [inner]))])

    def moves(self, parent: Scored) -> list[Move]:
        """Cheapest first, by estimates that leave out the parent's price."""
        sample, evaluator = self.sample, self._as_it_is(parent)
        root, loose = evaluator.root, Evaluator(released(parent.root, sample), sample)
        values, y = evaluator.point.values, sample.y
        outer = sample.sensitivity(np.sqrt((values**2 + y**2) / 2), parent.knee)
        residuals, jacobian = outer * (y - values), loose.jacobian(outer)
        screens = {
            "loose": Screen(jacobian, residuals),
            "fixed": Screen(evaluator.jacobian(outer), residuals),
        }
        moves: list[Move] = []
        outer_free = released(parent.root, sample, inner=False)
        for site in self._sites(evaluator, outer):
            moves += self._additions(root, site, screens["fixed"], "fixed")
            if site.term is not None and site.factor in (None, 0):
                moves += self._additions(outer_free, site, screens["loose"], "loose")

        # A new factor of the whole formula adds to its logarithm, which is linear however poor the fit.
        weights = sample.sensitivity(y, parent.knee) * abs(y)
        floored = np.maximum(abs(values), abs(y) / 10) + 1e-300
        misses = weights * np.log(abs(y) / floored + 1e-300).clip(-8, 8)
        whole = Screen(np.vstack([loose.jacobian(weights * np.sign(values) / floored), weights]), misses)
        offset = sample.evidence * math.log(screens["loose"].error / whole.error)
        moves += self._products(
            parent.root, 0, weights, whole, offset, LATER_FACTORS if parent.root.factors else FIRST_FACTORS
        )
        effects = evaluator.effects(outer)[0]
        for j, term in enumerate(evaluator.terms):
            if j and not (j == 1 and len(evaluator.inside[0]) == 1) and not term.is_constant:
                moves += self._products(root, j, effects[j], screens["loose"], 0.0)
        moves.sort(key=lambda move: move.cost)
        if moves and 0 < len(parent.root.all_factors()) <= 2:
            moves += self._wrapped(parent.root, values, moves[-1].cost)
        return moves
