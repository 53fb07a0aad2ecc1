"""How each language is started in a sandbox."""

import re
from dataclasses import dataclass
from typing import Any

from goldcage import Action, Result

BINARY = "__main__"

_LACKING = "goldcage: the image has no "
_SLEPT = "goldcage: stopped, as it slept for as long as its time limit"

# A thread that waits for a processor is in state R, however crowded the host. Forked twice, the
# watcher is no child for the program to wait for.
_WATCHER = """( (
    exec 9<> <(:)
    for ((asleep = 0; asleep < {looks}; asleep += idle)); do
        read -t {gap:.3f} -u 9
        idle=1
        for stat in /proc/[0-9]*/task/*/stat; do
            [[ $stat != /proc/$BASHPID/* ]] && read -r line <"$stat" &&
                [[ ${{line##*') '}} == [RD]* ]] && idle=0
        done 2>/dev/null
    done
    echo '{slept}' >&2
    kill -KILL $$
) & )"""


@dataclass(frozen=True)
class Program:
    """A command, and the file that it expects the code in."""

    command: str
    source: str | None = None
    kind: str | None = None
    """Of the action that runs such code as it is, which is the quickest way."""

    def action(self, code: str, options: dict[str, Any], *, watched: bool = False) -> Action:
        """Builds its action. If it is `watched`, it may sleep only as long as it may compute."""
        if self.kind and not watched:
            return (Action.python if self.kind == "python" else Action.shell)(code, **options)
        tool = self.command.split()[0]
        lines = [
            f"for tool in {'tail ' if self.source else ''}{tool}; do",
            f'    type -P $tool >/dev/null || {{ echo "{_LACKING}$tool" >&2; exit 127; }}',
            "done",
        ]
        if watched:
            gap = max(options["cpu_timeout"] / 20, 0.05)
            looks = max(round(options["cpu_timeout"] / gap), 2)
            lines += _WATCHER.format(looks=looks, gap=gap, slept=_SLEPT).splitlines()
        if self.source:
            # The code ends the script, where the policy's rules see it, as they would no file.
            lines.append(f'tail -n +{len(lines) + 3} "$0" >{self.source}')
        lines += [f"exec {self.command}", code if self.source else ""]
        return Action.shell("\n".join(lines), **options)


COMPILERS = {"cpp": Program(f"g++ -std=c++17 __main__.cpp -o {BINARY} -pthread", "__main__.cpp")}
RUNNERS = {
    "python": Program("python3 __main__.py", "__main__.py", "python"),
    "bash": Program("bash __main__.sh", "__main__.sh", "shell"),
    "cpp": Program(f"./{BINARY}"),
    "nodejs": Program("node __main__.js", "__main__.js"),
}
NAMES = {BINARY, *(each.source for each in (*COMPILERS.values(), *RUNNERS.values()))}


def lacking(result: Result) -> str | None:
    """Names the tool for want of which a program never started."""
    found = result.exit_code == 127 and re.fullmatch(
        rf"{_LACKING}(\S{{1,9}})\n", result.stderr_text
    )
    return found[1] if found else None


def overslept(result: Result) -> bool:
    return result.exit_code == 137 and _SLEPT.encode() in result.stderr
