"""Matches output patterns as a shell does: `*`, `?`, `[...]`, and `**` across folders."""


def split(pattern: str) -> list[str]:
    return [part for part in pattern.split("/") if part not in ("", ".")]


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def is_whole_folder(output: str) -> bool:
    """Says whether an output asks for a folder as one archive. Its name is then no pattern."""
    return output.endswith("/")


def fits(part: str, name: str, dots: bool = False) -> bool:
    """Says whether one part of a pattern takes one name.

    Only a dot takes a leading dot, unless `dots`.
    """
    if part == name or not is_glob(part):
        return part == name
    if name.startswith(".") and not (dots or part.startswith(".")):
        return False
    if part in ("*", "**"):
        return True
    from fnmatch import fnmatchcase  # Brings `re`, which most actions never need.

    return fnmatchcase(name, part)


def advance(parts: list[str], places: set[int], name: str, dots: bool = False) -> set[int]:
    """Moves a pattern's match one name deeper.

    Given how many parts a folder's path may have used up, the same for a name inside it.
    """
    after = set()
    for place in sorted(places):
        for at in range(place, len(parts)):
            if fits(parts[at], name, dots):
                after |= {at, at + 1} if parts[at] == "**" else {at + 1}
            if parts[at] != "**":
                break
    return after


def matches(pattern: str, path: str) -> bool:
    """Says whether an output asks for a file: by a pattern, or as the folder that holds it."""
    parts, places = split(pattern), {0}
    if path.split("/")[: len(parts)] == parts:
        return True
    for name in path.split("/"):
        places = advance(parts, places, name)
    return len(parts) in places
