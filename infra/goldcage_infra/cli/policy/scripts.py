"""Guesses which programs a shell script starts. Nothing is enforced by the guess."""

import re

READ_BYTES = 1 << 18

_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+"|(?<!\S)#[^\n]*+""", re.DOTALL)
_SUBSTITUTED = re.compile(r"(?:\$\(|`)([^()`]*+)")
_BETWEEN = re.compile(r"(?<![<>])&|[|;\n(){}`]")
_NOT_A_NAME = re.compile(r"[A-Za-z_]\w*+\+?=.*|-.*|[0-9.]++[smh]?|[0-9]*+[<>].*")
_LEAD_IN = {"if", "then", "else", "elif", "while", "until", "do", "!", "time", "exec", "command"}
_WRAPPERS = {"env", "xargs", "timeout", "nice", "nohup", "stdbuf"}
_BASH_OWN = (
    "fi done esac for case in select function . : [ [[ alias break builtin cd continue declare "
    "echo eval exit export false getopts kill let local mapfile popd printf pushd pwd read "
    "readarray readonly return set shift shopt source test trap true type ulimit umask unset wait"
)


def programs(script: bytes) -> set[str]:
    """The words that stand where a command would, less bash's own."""
    text = _QUOTED.sub(_blank, script[:READ_BYTES].decode(errors="replace"))
    found = set()
    for command in _BETWEEN.split(text):
        for word in command.split():
            if word in _LEAD_IN or _NOT_A_NAME.fullmatch(word):
                continue
            found.add(word)
            if word not in _WRAPPERS:
                break
    return {word for word in found if "$" not in word} - set(_BASH_OWN.split())


def _blank(quoted: re.Match[str]) -> str:
    """Blanks out quoted text.

    Quoted text is no command, except what is substituted inside double quotes.
    """
    if quoted[0].startswith(("#", "\\\n")):
        return " "
    inner = _SUBSTITUTED.findall(quoted[0]) if quoted[0].startswith('"') else []
    return "$" + "".join(f";{each};$" for each in inner)
