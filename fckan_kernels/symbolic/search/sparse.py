"""First guesses by sparse regression: the few of thousands of fixed terms that together fit the rows best.

Growing a tree keeps one step at a time, and so misses laws whose parts only fit together.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..expressions import prices
from ..expressions.fitting import evaluate
from ..expressions.rounding import Scored
from ..expressions.sample import FLOOR, Sample
from ..expressions.simplify import multiplied_out
from ..expressions.tree import SUM, Array, Factor, Product, sum_of
from .moves import Mover
from .screen import Bank, Screen

# The most terms in a sum. Up to half as many, `PATHS` sums of each length are extended side by side.
MAX_TERMS, PATHS = 12, 5
# Terms that look alike may only fit as a pair. So all pairs of the `PAIRED` cheapest terms are tried as well,
# in sums of up to `PAIRED_UP_TO` terms. The best pair is added to each of the best sums, and to each of the
# `ANCHORS / variables` cheapest terms.
PAIRED, PAIRED_UP_TO, ANCHORS = 350, 4, 24
# How many candidates of each kind a regression has, and how many monomials may multiply a function.
CANDIDATES, WITH_FUNCTIONS = 1500, 300
# An argument may be an angle in radians, or an exponent, if its middle 90 % spans about this much.
NATURAL_SPAN = (0.2, 100)
# The rates at which an exponential is tried, as the change of its argument over the range of its variable.
# Both signs get the same rates, because a date may be searched as the time that is left until its origin.
RATES = np.outer([-1, 1], np.geomspace(0.3, 300, 25)).ravel()


def least_needed(columns: Array, target: Array) -> tuple[Array, int]:
    """The least-squares coefficients of `columns`, and the index of the column that the fit needs least."""
    sizes = np.linalg.norm(columns, axis=1) + 1e-300
    inverse = np.linalg.pinv(np.nan_to_num(columns.T / sizes), 1e-12)
    slopes = inverse @ target
    return slopes / sizes, int((slopes**2 / ((inverse**2).sum(1) + 1e-300)).argmin())


def _subsets(
    bank: Bank,
    costs: Array,
    column: Callable[[int], Array],
    target: Array,
    outer: Array,
    sample: Sample,
    paths: int,
) -> Iterator[tuple[list[int], Array]]:
    """For each length, longest first, which columns fit `target` best, and their coefficients.

    `bank` has them in float32 and at any scale, and `column(k)` exactly. `outer` weights the rows.
    """
    target = outer * target
    exact = functools.cache(lambda k: np.nan_to_num(outer * column(k), posinf=0, neginf=0))
    floor, evidence = FLOOR * (target @ target), sample.evidence

    def columns(chosen: Sequence[int]) -> Array:
        return np.array(list(map(exact, chosen))).reshape(-1, len(target))

    def cost(chosen: Sequence[int]) -> float:
        return evidence * math.log(Screen(columns(chosen), target).error + floor) + costs[list(chosen)].sum()

    def extended(chosen: Sequence[int], count: int) -> list[tuple[int, ...]]:
        gains = np.nan_to_num(Screen(columns(chosen), target)(bank, outer)[0]).clip(0, 0.99999)
        totals = evidence * np.log1p(-gains) + costs
        totals[list(chosen)] = math.inf
        return [tuple(sorted([*chosen, k])) for k in np.argpartition(totals, count)[:count].tolist()]

    cheapest = np.argsort(costs, kind="stable")[: PAIRED if paths > 1 else 0]

    anchors, paired = [(k,) for k in cheapest[: ANCHORS // sample.width].tolist()], columns(cheapest.tolist())

    def with_pair(chosen: Sequence[int]) -> tuple[int, ...]:
        pair = Screen(columns(chosen), target).best_pair(paired)
        return tuple(sorted({*chosen, *cheapest[list(pair)].tolist()}))

    front: list[tuple[int, ...]] = [()]
    ahead: set[tuple[int, ...]] = set()
    best = {}
    for length in range(1, min(MAX_TERMS, len(target) // 3, len(costs) - 3 * paths) + 1):
        count = paths if length <= MAX_TERMS // 2 else 1
        # A term that belongs to the law need not fit well alone, so more first terms are followed.
        count = 3 * count - 2 if length == 1 else count
        longer = {each for chosen in front for each in extended(chosen, count)}
        if count > 1 and length < PAIRED_UP_TO:
            ahead |= set(map(with_pair, [*front, *anchors] if length == 2 else front))
        front = sorted(longer | {each for each in ahead if len(each) == length}, key=cost)[:count]
        best[length] = front[0]
        if Screen(columns(front[0]), target).error < floor:
            break
    chosen = list(front[0])
    while chosen:
        chosen = list(min(tuple(chosen), best[len(chosen)], key=cost))
        for k in list(chosen) if 1 < len(chosen) <= MAX_TERMS // 2 else ():  # swap each term for a better one
            chosen = list(min(tuple(chosen), *extended([j for j in chosen if j != k], 1), key=cost))
        slopes, least = least_needed(columns(chosen), target)
        yield chosen.copy(), slopes
        del chosen[least]


def _arguments(sample: Sample) -> Iterator[list[Product]]:
    """What functions commonly take: a variable, a plain multiple or its square, or two variables together."""
    units = [row for row, column in zip(np.eye(sample.width), sample.x, strict=True) if len(set(column)) > 2]
    term = functools.partial(Product.of, exact=True)
    for unit in units:
        yield from ([term(rate, unit)] for rate in (1, 2, 0.5, math.pi, 2 * math.pi))
        yield from ([term(1, 2 * unit)], [term(1, -unit)], [term(math.pi, -unit)])
    for first, second in itertools.combinations(units, 2):
        yield from ([term(1, first), term(sign, second)] for sign in (1, -1))
        yield from ([term(1, each)] for each in (first + second, first - second, second - first))


def common_functions(mover: Mover, as_factors: bool) -> list[Product]:
    """Functions of `_arguments` with no fitted number, cheapest first.

    `as_factors` chooses those that are worth raising to a power: plain sums too, but no exponentials.
    """
    sample = mover.sample
    one, factors = Product.of(1, np.zeros(sample.width), exact=True), []
    for terms in _arguments(sample):
        span = np.ptp(np.quantile(evaluate(sum_of(terms), sample), [0.05, 0.95]))
        is_plain = terms[0].coefficient == 1
        if NATURAL_SPAN[0] < span < NATURAL_SPAN[1]:
            factors += [Factor("sin", terms), Factor("cos", terms)]
            factors += [Factor("tanh", terms)] * (is_plain and as_factors)
            if is_plain and len(terms) == 1 and not as_factors:
                factors += [
                    Factor("exp", terms),
                    Factor("exp", [Product.of(-1, terms[0].exponents, exact=True)]),
                ]
        sums = [terms] if len(terms) > 1 else [[one, *terms], [one.constant(-1, exact=True), *terms]]
        if is_plain and as_factors:
            factors += [Factor(SUM, each) for each in sums]
        if is_plain:
            factors += [Factor("log", each) for each in (sums[0], terms)[: 3 - len(terms)]]
    atoms = [one.constant(1, each.copy(), exact=True) for each in factors if each.function in mover.functions]
    usable = [each for each in atoms if np.isfinite(evaluate(each, sample)).all()]
    return sorted(usable, key=lambda each: prices.price(each, sample)[0])


class Dictionary:
    """Candidate terms: each is one of the mover's monomials times two of the `atoms`, of which number 0 is 1.

    `picks` has those three indices for each term. The first term is the constant.
    """

    def __init__(self, mover: Mover, atoms: list[Product], picks: Array) -> None:
        self.sample, self._table, self._atoms, self._picks = mover.sample, mover.monomials, atoms, picks
        self._values, own, scaled = _described(atoms, self.sample)
        monomial, first, second = picks.T
        self.costs = self._table.prices[monomial] + own[first] + own[second]
        self.bank = Bank(self._table.bank.values[monomial] * scaled[first] * scaled[second])

    def column(self, k: int) -> Array:
        exponents = self._table.exponents[self._picks[k, 0]]
        return self.sample.monomials(exponents, exponents % 2 == 1) * self._values[self._picks[k, 1:]].prod(0)

    def term(self, coefficient: float, k: int) -> Product:
        factors = (self._atoms[j - 1].factors[0].copy() for j in self._picks[k, 1:] if j)
        return Product.of(coefficient, self._table.exponents[self._picks[k, 0]], *factors)

    def sums(self, knee: int, paths: int = PATHS) -> Iterator[Product]:
        """The best sum of each length."""
        y, outer = self.sample.y, self.sample.sensitivity(self.sample.y, knee)
        for chosen, slopes in _subsets(self.bank, self.costs, self.column, y, outer, self.sample, paths):
            yield sum_of(list(map(self.term, slopes, chosen)))

    def ratios(self, knee: int) -> Iterator[Product]:
        """`P / (1 + Q)` for two sums. `y = P - y·Q` is linear in their coefficients."""
        y, count, values = self.sample.y, len(self.costs), self.bank.values
        bank = Bank(np.concatenate([values, values[1:] * (y / (np.median(abs(y)) + 1e-300))]))
        costs, outer = np.concatenate([self.costs, self.costs[1:]]), self.sample.sensitivity(y, knee)

        def column(k: int) -> Array:
            return self.column(k) if k < count else -y * self.column(k - count + 1)

        for chosen, slopes in _subsets(bank, costs, column, y, outer, self.sample, PATHS):
            above = [self.term(slope, k) for k, slope in zip(chosen, slopes, strict=True) if k < count]
            below = [
                self.term(slope, k - count + 1) for k, slope in zip(chosen, slopes, strict=True) if k >= count
            ]
            if above and below:
                one = above[0].constant(1, exact=True)
                yield one.constant(1, Factor(SUM, above), Factor(SUM, [one, *below], -1), exact=True)


def _described(atoms: list[Product], sample: Sample) -> tuple[Array, Array, Array]:
    """For 1 and then each atom: its values, its price, and its values in float32 brought to about 1."""
    values = np.array([np.ones(sample.rows), *(evaluate(each, sample) for each in atoms)])
    scaled = (values / (np.median(abs(values), axis=1, keepdims=True) + 1e-30)).astype(np.float32)
    return values, np.array([0, *(prices.price(each, sample)[0] for each in atoms)]), scaled


def monomial_terms(mover: Mover, count: int | None = None) -> Dictionary:
    return Dictionary(mover, [], np.outer(np.arange(len(mover.monomials.prices))[:count], [1, 0, 0]))


def function_terms(mover: Mover, best: Scored) -> Dictionary:
    """The cheapest terms with functions, those most like the residuals of `best`, and variants of its own."""
    sample, table, atoms = mover.sample, mover.monomials, common_functions(mover, as_factors=False)
    _, own, scaled = _described(atoms, sample)
    pairs = np.transpose(np.triu_indices(len(own)))
    # Squares and products of functions count as cheaper here, or the many monomials would crowd them out.
    ranks = own[pairs[:, 0]] * np.where(pairs[:, 0] == pairs[:, 1], 0.1, 0.4) + own[pairs[:, 1]]
    pairs = pairs[np.argsort(ranks, kind="stable")[:CANDIDATES]]
    totals = np.sort(ranks)[:CANDIDATES, None] + table.prices[:WITH_FUNCTIONS]
    outer = sample.sensitivity(sample.y, min(best.knee, 1))
    weighted, left = (
        Bank(scaled[pairs].prod(1) * (outer / np.median(outer))),
        outer * (sample.y - evaluate(best.root, sample)),
    )
    left = (left / (np.linalg.norm(left) + 1e-300)).astype(np.float32)
    gains = ((weighted.values * left) @ table.bank.values[:WITH_FUNCTIONS].T) ** 2
    gains /= weighted.squares @ table.bank.squares[:WITH_FUNCTIONS].T + 1e-30
    picks = [(k, 0, 0) for k in range(totals.shape[1])]
    for order in (totals, totals - 2 * sample.evidence * gains):
        pair, monomial = np.unravel_index(np.argsort(order, axis=None)[:CANDIDATES], totals.shape)
        picks += np.column_stack([monomial, pairs[pair]]).tolist()
    # A power in `best` may imitate a function, so each function is tried in the place of its variables.
    places = {tuple(row): k for k, row in enumerate(table.exponents.tolist())}
    for term in multiplied_out(best.root, sample).factors[0].terms[:MAX_TERMS]:
        exponents = (2 * term.exponents).round() / 2
        rests = (tuple(exponents * ~each.variables()) for each in atoms[:WITH_FUNCTIONS])
        picks += [(places[rest], 0, j) for j, rest in enumerate(rests, 1) if rest in places]
    return Dictionary(mover, atoms, np.unique(picks, axis=0))


def exponential_pairs(mover: Mover, knee: int) -> Iterator[Product]:
    """If there is only one variable, its best sum of two exponentials, with a constant and then without."""
    sample = mover.sample
    if sample.width > 1 or "exp" not in mover.functions:
        return
    one, outer = Product.of(1, np.zeros(1)), sample.sensitivity(sample.y, knee)
    rates, target = RATES / np.ptp(sample.x), outer * sample.y
    rates = rates[abs(rates) * abs(sample.x).max() < 330]  # the squares of the values stay finite
    values = outer * np.exp(rates[:, None] * sample.x)
    for constants in (outer[None], outer[None][:0]) if len(rates) > 1 else ():
        pair = list(Screen(constants, target).best_pair(values))
        slopes = least_needed(np.vstack([values[pair], constants]), target)[0]
        factors = [[Factor("exp", [Product.of(rate, np.ones(1))])] for rate in rates[pair]]
        yield sum_of(
            [one.constant(slope, *each) for slope, each in zip(slopes, [*factors, []], strict=False)]
        )


def products(mover: Mover, knee: int) -> Iterator[Product]:
    """A monomial times powers of `common_functions` and exponentials, by regression on their logarithms."""
    sample, table, atoms = mover.sample, mover.monomials, common_functions(mover, as_factors=True)
    y = sample.y
    bases = np.array([evaluate(each, sample) for each in atoms]).reshape(-1, sample.rows)
    count = min(len(table.prices), WITH_FUNCTIONS) if "exp" in mover.functions else 1
    logs = np.concatenate(
        [np.log(abs(bases) + 1e-300), list(map(monomial_terms(mover, count).column, range(count)))]
    )
    costs = np.array(
        [*(prices.price(each, sample)[0] for each in atoms), *(table.prices[:count] + prices.FUNCTION)]
    )
    outer = sample.sensitivity(y, max(knee, min(1, len(sample.knees) - 1))) * abs(y) * (sample.x != 0).all(0)

    # The monomial in front is always fitted, so it is projected out of the other columns.
    known, target = np.vstack([np.ones(sample.rows), sample.logs]) * outer, np.log(abs(y) + 1e-300) * outer
    inverse, logs = np.linalg.pinv(known, 1e-10), np.nan_to_num(logs * outer, posinf=0, neginf=0)
    rest, left = logs - logs @ inverse @ known, target - target @ inverse @ known
    bank = Bank(rest / (np.linalg.norm(logs, axis=1, keepdims=True) + 1e-300))
    for chosen, slopes in _subsets(bank, costs, rest.__getitem__, left, np.ones(sample.rows), sample, PATHS):
        exponents = ((target - slopes @ logs[chosen]) @ inverse)[1:].round(9)
        root = Product.of(1, np.where(sample.positive, exponents, exponents.round()))
        root.free = sample.positive & (root.exponents != 0)
        for k, slope in zip(chosen, slopes.tolist(), strict=True):
            if k >= len(atoms):
                root.factors.append(Factor("exp", [Product.of(slope, table.exponents[k - len(atoms)])]))
            elif (is_positive := bool((bases[k] > 0).all())) or round(slope):
                factor = atoms[k].factors[0].copy()
                factor.power, factor.free = slope if is_positive else float(round(slope)), is_positive
                root.factors.append(factor)
        root.coefficient = float(np.median(np.nan_to_num(y / evaluate(root, sample))))
        if len(chosen) <= MAX_TERMS // 2:
            yield root
