"""Formulas as text and as LaTeX, whatever their columns are called and however often their parts repeat."""

import collections
import itertools
import re
from typing import Any

import sympy
from sympy.printing.latex import greek_letters_set

from .program import Program, finish

# In a formula of more than `READABLE` nodes, each repeated part of at least `WORTH_A_NAME` nodes gets a name.
READABLE, WORTH_A_NAME = 400, 8
# With more nodes than this, sympy takes too long to print even the bare expression.
PRINTABLE = 5000
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_ESCAPES |= {character: "\\" + character for character in "#$%&_{}"}
_LETTER = re.compile(r"([A-Za-z]+)(\d*|_[A-Za-z0-9])")


def _latex_name(name: str) -> str:
    """A letter with an index as mathematics, and all else as text: sympy would set `kcal` as a curly k."""
    match = _LETTER.fullmatch(name)
    if match and (len(match[1]) == 1 or (match[1].lower() in greek_letters_set and match[1] != "pi")):
        return sympy.latex(sympy.Symbol(name))
    return r"\text{" + "".join(_ESCAPES.get(c, c) for c in " ".join(name.split())) + "}"


class Symbol(sympy.Symbol):
    """Equal to sympy's symbol of its name, but printed in backticks, or `a-b` would read as a difference."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        kinds = (Symbol, sympy.Symbol)
        return type(other) in kinds and self._hashable_content() == other._hashable_content()  # type: ignore[attr-defined]

    __hash__ = sympy.Symbol.__hash__

    def _sympystr(self, printer: Any) -> str:
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in self.name)
        return "`" + shown.replace("`", "``") + "`"

    def _latex(self, printer: Any, **settings: Any) -> str:
        return _latex_name(self.name)


def symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name) if name.isidentifier() and name != "pi" else Symbol(name)


def _sizes(program: Program) -> list[int]:
    sizes: list[int] = []
    for _, operands in program.steps:
        sizes.append(1 + sum(sizes[k] for k in operands))
    return sizes


def _in_parts(expression: sympy.Expr) -> tuple[sympy.Expr, dict[sympy.Symbol, sympy.Expr]]:
    """A long expression in terms of named parts, and those parts, each after the ones that it uses."""
    program = Program([expression])
    sizes = _sizes(program)
    if sizes[-1] <= READABLE:
        return expression, {}
    uses = collections.Counter(k for _, operands in program.steps for k in operands)
    taken = {part.name for part, _ in program.steps if part.is_Symbol}
    names = (sympy.Symbol(name) for k in itertools.count(1) if (name := f"h{k}") not in taken)
    parts: list[sympy.Expr] = []
    named = {}
    for k, (part, operands) in enumerate(program.steps):
        parts.append(finish(part.func, *(parts[j] for j in operands)) if operands else part)
        if uses[k] > 1 and sizes[k] >= WORTH_A_NAME:
            name = next(names)
            named[name], parts[k] = parts[k], name
    return parts[-1], named


def _printable(expression: sympy.Expr) -> sympy.Expr:
    """With each odd name as our `Symbol`, which sympy's cache may have swapped for its equal."""
    program = Program([expression])
    odd = {s: symbol(s.name) for s, _ in program.steps if s.is_Symbol and type(symbol(s.name)) is not type(s)}
    if not odd:
        return expression
    sympy.core.cache.clear_cache()
    return program.rebuild(program.constants, finish, odd)[0]


def text(expression: sympy.Expr) -> str:
    whole, parts = _in_parts(expression)
    settings = {"full_prec": False, "order": "none" if parts else None}
    lines = [sympy.sstr(_printable(each), **settings) for each in (whole, *parts.values())]
    return "\n".join(
        [lines[0], *(f"  where {name} = {line}" for name, line in zip(parts, lines[1:], strict=True))]
    )


def latex(expression: sympy.Expr) -> str:
    whole, parts = _in_parts(expression)
    names = {s: _latex_name(s.name) for each in (whole, *parts.values()) for s in each.free_symbols}
    settings = {"symbol_names": names, "order": "none" if parts else None}
    lines = [
        sympy.latex(whole, **settings),
        *(f"{names[name]} = {sympy.latex(part, **settings)}" for name, part in parts.items()),
    ]
    return r",\quad ".join(lines)


class LongSum(sympy.Add):
    """A sum that prints with its repeated parts named. Written out, a deep network's grows exponentially."""

    __slots__ = ()
    func = property(lambda self: sympy.Add)

    def _plain(self) -> sympy.Expr:
        return sympy.Add(*self.args, evaluate=False)

    def _sympystr(self, printer: Any) -> str:
        return text(self._plain())

    def _latex(self, printer: Any) -> str:
        return latex(self._plain())


def quick_to_print(expression: sympy.Expr) -> sympy.Expr:
    """`expression`, as a `LongSum` if sympy could not print it."""
    if _sizes(Program([expression]))[-1] <= PRINTABLE:
        return expression
    return LongSum(*(expression.args if expression.is_Add else (expression, sympy.Float(0))), evaluate=False)
