"""Does ahead of time what the dynamic loader would otherwise do in every fork.

It reads the loader's own records, as a 64-bit glibc keeps them.
"""

from .linux import find_symbol, first_library, word

_WORD = 8
_BASE, _DYNAMIC, _NEXT, _ENTRIES = 0, 2, 3, 8
"""Words of a `link_map`. The last begins its pointers to the dynamic section, by their tags."""
_CALLS_SIZE, _STRINGS, _SYMBOLS, _FINI, _CALLS, _FINI_ARRAY = 2, 5, 6, 13, 23, 26
_VERSIONS, _VERSIONS_NEEDED = 0x6FFFFFF0, 0x6FFFFFFE
_LOW = 0xFFFFFFFF


def bind_calls() -> None:
    """Looks up the functions that the program has yet to call. Each search reads every library."""
    program = first_library()
    tags = {tag: word(at + _WORD).value for tag, at in _entries(program).items()}
    # The tables of a program that can be moved would need their addresses mended.
    if word(program + _BASE * _WORD).value or not {_CALLS, _VERSIONS_NEEDED} <= tags.keys():
        return
    strings, versions = tags[_STRINGS], _versions(tags[_VERSIONS_NEEDED])
    for call in range(tags[_CALLS], tags[_CALLS] + tags[_CALLS_SIZE], 3 * _WORD):
        number = word(call + _WORD).value >> 32
        symbol = tags[_SYMBOLS] + number * 3 * _WORD
        version = versions.get(word(tags[_VERSIONS] + 2 * number).value & 0x7FFF)
        # One with a value of its own would be found in the program, and so call itself.
        if version and not word(symbol + _WORD).value:
            name = word(symbol).value & _LOW
            if address := find_symbol(strings + name, strings + version):
                word(word(call).value).value = address


def skip_destructors() -> None:
    """Keeps `exit` out of the libraries that are loaded now, which have nothing to do there.

    Whatever an action loads keeps its destructors.
    """
    library = first_library()
    while library:
        entries = _entries(library)
        for tag in _FINI, _FINI_ARRAY:
            pointer = word(library + (_ENTRIES + tag) * _WORD)
            if pointer.value == entries.get(tag):  # Or this glibc keeps something else there.
                pointer.value = 0
        library = word(library + _NEXT * _WORD).value


def _entries(library: int) -> dict[int, int]:
    """Returns the addresses of the entries in its dynamic section, by their tags."""
    entries, at = {}, word(library + _DYNAMIC * _WORD).value
    while tag := word(at).value:
        entries[tag], at = at, at + 2 * _WORD
    return entries


def _versions(needed: int) -> dict[int, int]:
    """Returns by its number where each version's name is among the strings."""
    names, to_next_file = {}, -1
    while to_next_file:
        to_next_file, to_next = divmod(word(needed + _WORD).value, 1 << 32)
        at = needed
        while to_next:
            at += to_next
            to_next, names[word(at).value >> 48] = divmod(word(at + _WORD).value, 1 << 32)
        needed += to_next_file
    return names
