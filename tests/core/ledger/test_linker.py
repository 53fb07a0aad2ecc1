"""A script gets the part of the library that it reaches, and behaves as with the whole."""

import io
import re
import struct

import pytest

from goldcage_core.ledger.redis import library, linker

LIBRARY = linker.statements("""
local LOW, HIGH = 1, 10
local counted = 0
local parts = {}

local function count(by)
  counted = counted + by -- Not by unused().
  return counted
end

local function unused() return "-- no comment" end

local function rare() return count(HIGH) end

function parts.rare(a, b)
  return a .. "--" .. b, rare()
end

local function usual(often)
  if often then return count(LOW) end
  return rare()
end
""")
SCRIPTS = [path.stem for path in library._SCRIPTS.glob("[a-z]*.lua")]
GIVEN = {
    *("KEYS", "ARGV", "redis", "cjson", "math", "string", "table", "error", "ipairs", "next"),
    *("pairs", "setmetatable", "tonumber", "tostring", "type", "unpack", "xpcall"),
}
"""The globals that Redis gives a script."""
GETGLOBAL, SETGLOBAL = 5, 7


def globals_in(redis, text):
    """The global names that Lua reads or sets, by the bytecode that Redis compiles it to."""
    dump = io.BytesIO(redis.eval(f"return string.dump(function()\n{text}\nend)", 0))
    assert dump.read(12) == b"\x1bLuaQ\0\1\4\x08\4\x08\0"  # Lua 5.1, on 64 bits.

    def read(form):
        return struct.unpack(form, dump.read(struct.calcsize(form)))[0]

    def each(item):
        return [item() for _ in range(read("<i"))]

    def string():
        return dump.read(read("<Q"))[:-1].decode()

    def constant():
        kind = read("B")
        return string() if kind == 4 else dump.read({0: 0, 1: 1, 3: 8}[kind])

    def function():
        string(), dump.read(12)
        code, constants, inner = each(lambda: read("<I")), each(constant), each(function)
        each(lambda: read("<i")), each(lambda: (string(), dump.read(8))), each(string)
        own = {constants[word >> 14] for word in code if word & 63 in (GETGLOBAL, SETGLOBAL)}
        return own.union(*inner)

    return function()


@pytest.mark.parametrize("seldom", [(), ("rare",), ("rare", "parts.rare"), ("usual", "count")])
def test_deferring_changes_no_answer(redis_server, seldom):
    main = "return { usual(true), usual(false), usual(true), parts.rare('a', 'b') }"
    text = f"{linker.link(LIBRARY, main, seldom)}\n{main}"
    assert redis_server.client.eval(text, 0) == [1, 11, 12, b"a--b", 22]


def test_only_what_is_reached_is_set_up():
    text = linker.link(LIBRARY, "-- unused()\nreturn usual('unused'), parts.unused", {"rare"})
    at_once, deferred = text.split("function seldom_needed(first)")
    assert "unused" not in text
    assert "parts.rare" not in text
    assert "count(HIGH)" not in at_once
    assert "count(HIGH)" in deferred


def test_every_script_is_within_luas_limits_and_names_real_functions(redis_server):
    functions = {each.function for part in library._LIBRARY for each in library._statements(part)}
    assert len(SCRIPTS) > 40
    for name in SCRIPTS:
        digest, text = library.script(name)
        assert redis_server.client.script_load(text) == digest
        for line in re.findall(r"(?i)-- seldom needed.*", text):
            assert set(library._SELDOM_LINE.fullmatch(line)[1].split(", ")) <= functions


def test_a_function_that_is_left_out_shows_as_a_global(redis_server):
    without = [each for each in LIBRARY if each.function != "rare"]
    text = f"{linker.link(without, 'usual()', {'usual'})}\nusual()"
    assert globals_in(redis_server.client, text) == {"rare"}


def test_every_script_has_all_that_any_of_its_paths_calls(redis_server):
    for name in SCRIPTS:
        text = linker._without_comments(library.script(name)[1].removeprefix(library._HEADER))
        assert globals_in(redis_server.client, text) <= GIVEN, name
        # These are filled in by later parts, so one that is left out would be nil and no global.
        late = r"(?<![\w.])((?:in_session|pauses|room)\.\w+|audit)\("
        assert set(re.findall(late, text)) == set(re.findall(f"function {late}", text)), name


def test_no_name_is_defined_twice_in_the_library():
    parts = map(library._statements, library._LIBRARY)
    names = [name for part in parts for each in part for name in each.defines]
    assert sorted(names) == sorted(set(names))
