"""Gives a script only as much of the library as it reaches, as Redis sets that up for every run.

The library is a list of top-level statements. Variables always stay, and functions and constants
stay if they are reached by name. A function that is seldom needed gets a placeholder, whose first
call sets up that function and all that it reaches.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

_COMMENT_OR_TEXT = re.compile(r"""--.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_STARTS = re.compile(r"^(?!end\b)(?=[a-zA-Z])", re.MULTILINE)
_FUNCTION = re.compile(r"(?:local )?function ([\w.]+)\(")
_CONSTANTS = re.compile(r"local ([A-Z_]+(?:, [A-Z_]+)*) =")
_NAME = re.compile(r"(?<![\w:])(?<!\w\.)(\w+)(\.\w+)?")


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement of the library."""

    text: str
    function: str | None
    defines: Sequence[str]
    """The function or the constants. Nothing, if it is always kept."""
    uses: frozenset[str]


def statements(source: str) -> list[Statement]:
    """Splits Lua in which a statement, and nothing else but its `end`, starts at the margin."""
    found = []
    for text in filter(str.strip, _STARTS.split(_without_comments(source))):
        function, constants = _FUNCTION.match(text), _CONSTANTS.match(text)
        defines = [function[1]] if function else constants[1].split(", ") if constants else []
        found.append(Statement(text.strip(), function and function[1], defines, _names(text)))
    return found


def link(library: Sequence[Statement], main: str, seldom: Collection[str]) -> str:
    """Gives the text of the library that `main` needs. The `seldom` functions are deferred."""
    by_name = {name: each for each in library for name in each.defines}
    roots = _names(_without_comments(main))
    roots = roots.union(*(each.uses for each in library if not each.defines and "=" in each.text))
    usual = _reached(by_name, roots, seldom)
    deferred = [each.function for each in library if each in usual and each.function in seldom]

    lines = ["local seldom_needed"]
    for each in library:
        if each in usual and each.function in seldom:
            head = each.text[: each.text.index("(")]
            lines.append(f'{head}(...) return seldom_needed("{each.function}")(...) end')
        elif each in usual or not each.defines:
            lines.append(each.text)
    if deferred:
        # It shares only the variables, as a Lua function may use no more than 60 outer names.
        rest = _reached(by_name, filter(None, deferred), ())
        entries = ", ".join(f'["{name}"] = {name}' for name in deferred)
        lines += ["function seldom_needed(first)", *(each.text for each in library if each in rest)]
        lines += [
            f"local functions = {{ {entries} }}",
            "function seldom_needed(name) return functions[name] end",
        ]
        lines += ["return functions[first]", "end"]
    return "\n".join(lines)


def _reached(
    by_name: Mapping[str, Statement], roots: Iterable[str], stops: Collection[str]
) -> set[Statement]:
    reached, names = set(), list(roots)
    while names:
        if (each := by_name.get(names.pop())) and each not in reached:
            reached.add(each)
            names += () if each.function in stops else each.uses
    return reached


def _without_comments(source: str) -> str:
    return _COMMENT_OR_TEXT.sub(lambda found: "" if found[0][0] == "-" else found[0], source)


def _names(code: str) -> frozenset[str]:
    found = _NAME.findall(_COMMENT_OR_TEXT.sub('""', code))
    return frozenset(name for first, field in found for name in (first, first + field))
