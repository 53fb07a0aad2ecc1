"""Matches output patterns as a shell does: `*`, `?`, `[...]`, and `**` across folders."""


def split(pattern: str) -> list[str]:
    return [part for part in pattern.split("/") if part not in ("", ".")]


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def fits(part: str, name: str) -> bool:
    """Says whether one part of a pattern takes one name. Only a dot takes a leading dot."""
    if part == name or not is_glob(part):
        return part == name
    from fnmatch import fnmatchcase  # Brings `re`, which most actions never need.

    return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))


def advance(parts: list[str], places: set[int], name: str) -> set[int]:
    """Moves a pattern's match one name deeper.

    Given how many parts a folder's path may have used up, the same for a name inside it.
    """
    after = set()
    for place in sorted(places):
        for at in range(place, len(parts)):
            if fits(parts[at], name):
                after |= {at, at + 1} if parts[at] == "**" else {at + 1}
            if parts[at] != "**":
                break
    return after


def matches(pattern: str, path: str) -> bool:
    parts, places = split(pattern), {0}
    for name in path.split("/"):
        places = advance(parts, places, name)
    return len(parts) in places
