"""A user's text as a C identifier, or inside a C comment."""

import json
import re

# The keywords of C and C++, and what programs and the usual headers declare.
_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const
consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
volatile wchar_t while xor xor_eq main std linux unix abort abs assert calloc clock close div errno exit
fopen free getc getchar index link malloc memcmp memcpy memmove memset open printf putc putchar puts rand
random read realloc remove rename scanf select signal signgam sleep stderr stdin stdout strcmp strcpy strlen
system time write NAN INFINITY NULL EOF
"""
_MATH = """
a?(cos|sin|tan)h? atan2 cbrt ceil copysign drem erfc? exp(2|10|m1)?
f(abs|add|dim|div|ma|max|min|mod|mul|sub) finite floor fpclassify frexp [lt]?gamma hypot i?logb
is(finite|inf|nan|normal) [jy][01n] ldexp l{0,2}r(int|ound) log(2|10|1p)? modf nan nearbyint
next(after|down|toward|up) pow rem(ainder|quo) scalbl?n? sign(bit|ificand) sincos sqrt trunc
"""
_RESERVED = re.compile(
    "|".join([*_WORDS.split(), f"({'|'.join(_MATH.split())})[fl]?", r"(M|FP|HUGE)(_\w+)?|\w+_t"])
)


def identifier(text: str) -> str:
    """`text` in ASCII letters, digits and underscores, after `net_` if it is invalid or reserved in C."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() and not _RESERVED.fullmatch(name) else f"net_{name}".rstrip("_")


def quoted(text: str) -> str:
    """A JSON string in ASCII, with no trigraph and nothing that opens or closes a comment."""
    return re.sub(
        r"(?<=\*)/|/(?=\*)|\?(?=\?)", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(str(text))
    )
