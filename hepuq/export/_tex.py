"""Labels, numbers and tables as LaTeX that needs no package. A label can typeset mathematics, and do nothing else."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from pylatexenc.latexencode import RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from hepuq.plots import decimals

_GREEK = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_OTHERS = (
    "bar overline tilde widetilde hat vec mathrm mathit mathbf mathcal mathsf mbox frac sqrt ell to rightarrow pm mp "
    "times cdot ast star prime dagger circ sim approx leq geq le ge neq infty sin cos tan log ln exp Re Im langle "
    "rangle perp parallel sum"
)
_COMMANDS = frozenset([*_GREEK.split(), *_OTHERS.split(), ",", ";", "!", " "])
_RULES = [(re.compile("([A-Za-z])[\u0304\u0305]"), r"\\={\1}"), (re.compile(r"\|"), r"\\textbar")]
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_REGEX, _RULES), "defaults"],
    replacement_latex_protection="braces-after-macro",
    unknown_char_policy="replace",
    unknown_char_warning=False,
)


def tex(label: str) -> str:
    r"""A label in which `$...$` is mathematics and `\$` a dollar. Mathematics with other commands is shown as typed.

    >>> print(tex(r"$t\bar{t}$ & W_1, 5%"))
    $t\bar{t}$ \& W\_1, 5\%
    >>> print(tex(r"$\input{x}$"))
    \$\textbackslash{}input\{x\}\$
    """
    parts = re.split(r"((?<!\\)\$[^$]+(?<!\\)\$)", " ".join(label.split()))
    return "".join(_maths(part) if place % 2 else _text(part) for place, part in enumerate(parts))


def _text(text: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFC", text.replace(r"\$", "$")) if c.isprintable())
    return str(_ENCODER.unicode_to_latex(plain))


def _maths(text: str) -> str:
    maths = text.replace(r"\text{", r"\mbox{")
    depths = list(itertools.accumulate((c == "{") - (c == "}") for c in maths))
    known = set(re.findall(r"\\([A-Za-z]+|.)", maths)) <= _COMMANDS and not re.search(r"[%#&]|\^\^|[^ -~]", maths)
    return maths if known and min(depths) == depths[-1] == 0 else _text(text)


def number(value: float, digits: int) -> str:
    return f"${value:z.{digits}f}$" if math.isfinite(value) else "--"


def with_error(value: float, error: float) -> str:
    r"""To two digits of the error. One that the fit does not determine is a question mark.

    >>> print(with_error(1234.56, 78.9), with_error(0.5, 0.0123))
    $1235 \pm 79$ $0.500 \pm 0.012$
    """
    if not error > 1e-9 * abs(value):
        return number(value, decimals(abs(value)) if value else 0) + r" $\pm$ ?" * math.isnan(error)
    return f"${value:z.{decimals(error, 2)}f} \\pm {error:.{decimals(error, 2)}f}$"


def tabular(remark: str, header: Sequence[str], *blocks: Iterable[Sequence[str]], names: int = 1) -> str:
    """With a rule between the blocks. The first `names` columns are on the left. The `remark` must be our own words."""
    lines = [f"% {remark}", f"\\begin{{tabular}}{{{'l' * names}{'c' * (len(header) - names)}}}", r"\hline"]
    for rows in filter(None, map(list, ([header], *blocks))):
        # After a row's end, LaTeX would take a leading [ or * for an option.
        lines += [*(f"{{}}{' & '.join(row)} \\\\" for row in rows), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
