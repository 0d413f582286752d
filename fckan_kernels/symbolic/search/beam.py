"""The trees found so far on one sample, and the choice of which to grow next."""

import collections
import itertools
import math
from collections.abc import Iterable

import numpy as np

from ..expressions import prices
from ..expressions.fitting import evaluate
from ..expressions.rounding import Scored, make_plain, refit, release, released, removals, score
from ..expressions.sample import FLOOR
from ..expressions.tree import SUM, Product, opened
from .moves import ALWAYS, Mover
from .rewrites import completed_squares, other_powers
from .sparse import function_terms, monomial_terms
from .waves import strongest_waves

# How many of a tree's moves get a quick fit, how many of those may be of one kind, and how many are finished.
TRIED, OF_A_KIND, FINISHED = 22, 3, 6
# A longer tree always fits better. So that short ones are grown too, these limits on the number of inner
# terms take turns when the next tree is chosen.
PARTS = (math.inf, 2, 0, 4, 1, 3, 6, 2, 4, 3)
# The most terms in a sum of curves, and how many such sums are kept at each length.
MAX_CURVES, SUMS_KEPT = 6, 3
# A tree that costs this much more than another may still beat it once it is made plain.
NEARLY_AS_GOOD = 40
# How many of the periodogram's waves are fitted on one tree.
WAVES = 3


class Beam:
    """`trees` holds the best of each structure."""

    def __init__(self, mover: Mover, max_size: int) -> None:
        self.mover, self.sample, self.max_size = mover, mover.sample, max_size
        self.trees: dict[tuple, Scored] = {}
        level = np.average(self.sample.y, weights=self.sample.weights) or self.sample.y.std() or 1e-300
        self.constant = score(Product.of(level, np.zeros(self.sample.width)), self.sample)
        self._grown: list[float] = []
        self._varied: set[tuple] = set()
        self._finished: dict[tuple, float] = {}
        self._parts = itertools.cycle(PARTS)

    def ranked(self) -> list[Scored]:
        return sorted(self.trees.values(), key=lambda each: each.cost)

    @property
    def best(self) -> Scored:
        return min(self.trees.values(), key=lambda each: each.cost)

    @property
    def exact(self) -> bool:
        """Whether the best tree fits to rounding: that of float64, if it has many fitted numbers.

        A sum of many terms can follow any smooth curve as closely as float32 holds it.
        """
        best = self.best
        numbers = prices.price(best.root, self.sample)[1]
        return best.error * (1 - numbers / self.sample.rows) < FLOOR + (9 * FLOOR if numbers <= 3 else 1e-20)

    def keep(self, scored: Scored) -> None:
        key = scored.root.key()
        cheaper = scored.cost < (self.trees[key].cost if key in self.trees else math.inf)
        if cheaper and self._allowed(scored.root):
            self.trees[key] = scored

    def _allowed(self, root: Product) -> bool:
        functions = {factor.function for factor in root.all_factors()}
        return prices.size(root) <= self.max_size + 2 and functions <= self.mover.functions

    def finish(self, scored: Scored) -> None:
        """Keep the fitted tree made plain, both as it stands and after all its numbers have been let go."""
        if not math.isfinite(scored.cost):
            return
        plain = make_plain(refit(scored.root, self.sample, scored.knee, 25), self.sample)
        self.keep(plain)
        key = plain.root.key()
        if 10 * FLOOR < plain.error < 0.9 * self._finished.get(key, math.inf):
            self._finished[key] = plain.error
            loose = refit(released(plain.root, self.sample), self.sample, plain.knee, 25, 1e-2)
            if (
                self.sample.evidence * math.log(plain.error / loose.error + 1e-300) > 6
                or plain.root.free.any()
            ):
                self.keep(make_plain(loose, self.sample))

    def start(self) -> Scored:
        """Keep a constant, a product of powers and sums of such. Return the product that `|y|` follows."""
        sample, y = self.sample, self.sample.y
        self.keep(self.constant)
        usable = ~sample.has_zero | (sample.x[:, y != 0] != 0).all(1)
        weights = np.sqrt(sample.weights) * abs(y) / np.hypot(y, np.median(abs(y)) + 1e-300)
        logs = np.vstack([np.ones(sample.rows), (sample.logs - sample.centres[:, None])[usable]])
        slopes = np.linalg.lstsq((logs * weights).T, np.log(abs(y) + 1e-300) * weights, rcond=1e-9)[0][1:]
        exponents = np.zeros(sample.width)
        exponents[usable] = np.where(abs(slopes) * logs[1:, y != 0].std(1) > 0.03, slopes.clip(-12, 12), 0)
        exponents[sample.signed] = exponents[sample.signed].round()
        product = Product.of(1, exponents)
        product.free = (exponents != 0) & ~sample.signed
        ratios = (y / sample.monomials(exponents, product.odd))[y != 0]
        product.coefficient = float(np.median(abs(ratios)) * (np.sign(np.median(ratios)) or 1))
        envelope = score(product, sample)
        whole = Product.of(1, exponents.round())
        whole.coefficient = float(np.median(abs(y / sample.monomials(whole.exponents, whole.odd))[y != 0]))
        self.keep(score(whole, sample))
        self.finish(refit(released(product, sample), sample, envelope.knee))
        if not self.exact:
            self.offer(monomial_terms(self.mover).sums(min(self.best.knee, 1), paths=1))
        return envelope

    def offer(self, roots: Iterable[Product]) -> None:
        """Keep a few of these first guesses, which come longest first.

        Those kept are the best at three weights on the price, and the two shortest, which may only win once
        their exponents are rounded.
        """
        guesses = (score(root, self.sample) for root in roots if prices.size(root) <= self.max_size + 15)
        found = [refit(each.root, self.sample, each.knee, 4) for each in guesses if math.isfinite(each.cost)]
        picks = (min(found, key=lambda each: each.cost + extra * each.price) for extra in (0, 3, 9) if found)
        for each in {id(each): each for each in (*picks, *found[-2:])}.values():
            self.keep(plain := make_plain(refit(each.root, self.sample, each.knee), self.sample))
            if (squares := completed_squares(plain.root)) is not None:
                self.keep(make_plain(refit(squares, self.sample, each.knee), self.sample))

    def add_function_sums(self, ratios: bool = False) -> None:
        """Offer sums of terms with functions in them, and with `ratios` also the ratios of such sums."""
        if not self.exact:
            terms, knee = function_terms(self.mover, self.best), min(self.best.knee, 1)
            self.offer(terms.sums(knee))
            if ratios and not self.exact:
                self.offer(terms.ratios(knee))

    def add_waves(self, parent: Scored) -> None:
        """Add to `parent` each of the strongest waves in its residuals."""
        roots = []
        for wave in strongest_waves(self.sample, self.sample.y - evaluate(parent.root, self.sample), WAVES):
            roots.append(opened(parent.root))
            roots[-1].factors[0].terms += [wave, wave.constant(wave.coefficient / 100)]
        best = min((refit(root, self.sample, 0, 20) for root in roots), key=lambda each: each.cost)
        if best.error < parent.error / 2:
            self.finish(best)

    def _next(self) -> Scored | None:
        waiting = [each for each in self.ranked() if not self.is_grown(each)]
        for most in itertools.islice(self._parts, len(PARTS)):
            for each in waiting:
                if len(list(each.root.terms())) - 1 <= most:
                    return each
        return None

    def vary_powers(self, tree: Scored) -> None:
        for root in other_powers(tree.root, self.sample):
            fitted = refit(root, self.sample, tree.knee, 6)
            if fitted.cost < tree.cost + NEARLY_AS_GOOD:
                self.keep(make_plain(fitted, self.sample))

    def add_curves(self, parent: Scored) -> None:
        """Build a sum of curves on `parent`, a term at a time, which growing the best trees seldom does."""
        parents, last = [parent], None
        for _ in range(min(self.sample.width + 2, MAX_CURVES)):
            children = []
            for each in parents:
                counts: collections.Counter[tuple] = collections.Counter()
                for move in self.mover.summands(each):
                    if counts[move.kind] < 2 and counts.total() < TRIED // 2:
                        counts[move.kind] += 1
                        children.append((move.kind, refit(move.build(), self.sample, 0, 12)))
            best_of_kind = dict(sorted(children, key=lambda child: -child[1].cost))
            best = sorted(best_of_kind.values(), key=lambda each: each.cost)[:SUMS_KEPT]
            least = parents[0].cost
            parents = [make_plain(each, self.sample) for each in best if each.cost < least + NEARLY_AS_GOOD]
            parents = sorted((each for each in parents if each.cost < least), key=lambda each: each.cost)
            for each in parents:
                self.keep(each)
            if self.exact or not parents:
                break
            last = parents[0]
        if last and not self.exact and self.sample.width > 1 and last.error < 10 * self.best.error:
            self.replace_curves(last)

    def replace_curves(self, tree: Scored) -> None:
        """Choose each variable's curve in a sum again. It was first chosen while the others were missing."""
        for variable in [*range(self.sample.width)] * 2:
            fitted = [refit(root, self.sample, 0, 20) for root in self.mover.replacements(tree, variable)]
            if fitted and (best := min(fitted, key=lambda each: each.cost)).cost < tree.cost + NEARLY_AS_GOOD:
                self.keep(plain := make_plain(refit(best.root, self.sample, best.knee, 25), self.sample))
                tree = min(tree, plain, key=lambda each: each.cost)
            if self.exact:
                return

    def regrow(self, tree: Scored) -> None:
        """Grow each plain sum in the tree alone. Its other factors may be imitating one simpler factor."""
        for k, factor in enumerate(tree.root.factors if len(tree.root.factors) > 1 else ()):
            if not self.exact and factor.function == SUM and not any(term.factors for term in factor.terms):
                root = tree.root.copy()
                root.factors = [root.factors[k]]
                release(root, self.sample)
                self.grow(refit(root, self.sample, tree.knee, 25))

    def is_grown(self, tree: Scored) -> bool:
        """Whether this tree has been grown. One with the same error is taken for the same formula."""
        return any(abs(tree.error - error) <= 2e-4 * error for error in self._grown)

    def grow(self, parent: Scored | None = None) -> None:
        """Try the moves of `parent`, by default the most promising tree that has not been grown."""
        if not (parent := parent or self._next()) or not math.isfinite(parent.cost):
            return
        self._grown.append(parent.error)
        counts: collections.Counter[tuple] = collections.Counter()
        tried: dict[tuple, Scored] = {}
        for move in self.mover.moves(parent):
            if move.kind == ALWAYS or (counts[move.kind] < OF_A_KIND and counts.total() < TRIED):
                root = move.build()
                if (key := root.key()) not in tried and prices.size(
                    root
                ) <= self.max_size + 4 * self.sample.width + 8:
                    counts[move.kind] += move.kind != ALWAYS
                    tried[key] = refit(root, self.sample, parent.knee, 8, 1e-2)
        for _, root in removals(parent, self.sample)[:2]:
            self.finish(refit(root, self.sample, parent.knee))

        def promise(each: Scored) -> float:
            """Its cost, if its exponents turn out plain."""
            free = sum(int(term.free.sum()) for term in each.root.terms())
            return each.cost - free * (prices.number_price(each.error) + prices.FREE_EXPONENT + 3)

        # The right curve may converge slowly, so the better third get more steps before they are compared.
        for key in sorted(tried, key=lambda key: tried[key].error)[: len(tried) // 3]:
            tried[key] = refit(tried[key].root, self.sample, tried[key].knee, 12, 1e-2)
        ranked = sorted((each for each in tried.values() if math.isfinite(each.cost)), key=promise)
        # Functions imitate plain sums well, so half of the finished trees are kept free of functions.
        plain = [each for each in ranked if all(f.function == SUM for f in each.root.all_factors())]
        errors: list[float] = []
        for each in [*ranked[:1], *plain[: FINISHED // 2], *ranked]:
            if len(errors) < FINISHED and all(abs(each.error - error) > 1e-4 * error for error in errors):
                errors.append(each.error)
                self.finish(each)
                if self.exact:
                    return
        for each in [each for each in self.ranked()[:2] if each.root.key() not in self._varied]:
            self._varied.add(each.root.key())
            self.vary_powers(each)
