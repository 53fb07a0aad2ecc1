"""A script gets the part of the library that it reaches, and behaves as with the whole."""

import re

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


@pytest.mark.parametrize("seldom", [(), ("rare",), ("rare", "parts.rare"), ("usual", "count")])
def test_stubs_change_no_answer(redis_server, seldom):
    main = "return { usual(true), usual(false), usual(true), parts.rare('a', 'b') }"
    text = f"{linker.link(LIBRARY, main, seldom)}\n{main}"
    assert redis_server.client.eval(text, 0) == [1, 11, 12, b"a--b", 22]


def test_only_what_is_reached_is_set_up():
    text = linker.link(LIBRARY, "-- unused()\nreturn usual('unused'), parts.unused", {"rare"})
    at_once, behind_stubs = text.split("function seldom_needed(first)")
    assert "unused" not in text
    assert "parts.rare" not in text
    assert "count(HIGH)" not in at_once
    assert "count(HIGH)" in behind_stubs


def test_every_script_is_within_luas_limits_and_names_real_functions(redis_server):
    functions = {each.function for part in library._LIBRARY for each in library._statements(part)}
    assert len(SCRIPTS) > 40
    for name in SCRIPTS:
        digest, text = library.script(name)
        assert redis_server.client.script_load(text) == digest
        for line in re.findall(r"(?i)-- seldom needed.*", text):
            assert set(library._SELDOM_LINE.fullmatch(line)[1].split(", ")) <= functions
