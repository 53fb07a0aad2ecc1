"""What the policy makes of an action."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import Action, InvalidAction
from goldcage_core.contract.status import Risk
from goldcage_core.policy import Policy, phrases

PROFILES = """
[profiles.plain]
[profiles.middling]
min_risk = "medium"
[profiles.low]
min_risk = "low"
[profiles.csv]
min_risk = "low"
tools = ["sort", "cut"]
[profiles.scripts]
tools = ["/usr/bin/python3"]
[profiles.charts]
min_risk = "low"
image = "charts"
[profiles.small]
max_timeout = 10
max_memory_mb = 1024
max_cpus = 1
max_disk_mb = 1024
max_output = 1048576
[profiles.online]
min_risk = "low"
hosts = ["api.example.com"]
[profiles.tracker]
tenants = ["support"]
hosts = ["api.example.com"]
secrets.TOKEN = { from = "env:TOKEN", hosts = ["api.example.com"] }
"""


def sort(**options):
    return Action.command(["sort"], **options)


@pytest.mark.parametrize(
    ("top", "action", "risk", "reason"),
    [
        ("", sort(), "medium", "default risk is medium"),
        ("", sort(risk="high"), "high", "asked for high"),
        ("", sort(risk="low"), "medium", "raised"),
        ("", Action.wasm(b""), "low", "Wasm"),
        ("", Action.wasm(b"", profile="low"), "low", "profile 'low'"),
        ('default_risk = "high"', sort(risk="medium"), "high", "raised"),
        ('default_risk = "high"', sort(profile="csv"), "low", "profile 'csv'"),
        ('default_risk = "high"', sort(profile="plain"), "high", "profile 'plain'"),
        ('default_risk = "high"', sort(profile="middling"), "medium", "profile 'middling'"),
        ('default_risk = "high"', Action.wasm(b"", profile="small"), "low", "Wasm"),
        ("", sort(profile="plain", risk="low"), "medium", "raised"),
        ("", sort(profile="csv", image="other", risk="medium"), "medium", "asked for medium"),
        ("", Action.python("", profile="scripts"), "medium", "profile 'scripts'"),
    ],
)
def test_risk_is_never_below_what_was_asked_or_granted(load, top, action, risk, reason):
    decision = load(top + PROFILES).decide(action)
    assert decision.risk == risk
    assert reason in decision.reasons[-1]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (Action.wasm(b"", risk="high"), "no runtime above low runs Wasm"),
        (Action.wasm(b"", profile="middling"), "profile 'middling' needs medium"),
        (Action.wasm(b"", profile="online"), "has hosts, which Wasm cannot take"),
        (Action.wasm(b"", profile="tracker"), "has secrets, which Wasm cannot take"),
        (Action.wasm(b"", profile="csv"), "has tools, which Wasm cannot take"),
        (Action.wasm(b"", profile="charts"), "has image, which Wasm cannot take"),
        (Action.wasm(b"", image="charts"), "Wasm has no root file system"),
        (sort(profile="cvs"), "did you mean 'csv'"),
        (Action.python("", profile="csv"), "python3 is not among the tools"),
        (Action.shell("", profile="scripts"), "bash is not among the tools"),
        (sort(profile="csv", image="other"), "low risk for the base image only"),
        (sort(profile="charts", image="other", risk="high"), "runs 'charts' only"),
        (sort(profile="csv", env={"LD_PRELOAD": "./a.so"}), "could load other code"),
        (sort(profile="csv", env={"GCONV_PATH": "."}), "could load other code"),
        (Action.command(["/lib64/ld-linux-x86-64.so.2", "./a"], profile="csv"), "loader"),
        (Action.command(["ld-musl-aarch64.so.1", "./a"], profile="csv"), "loader"),
        (Action.command(["/lib/ld-2.31.so", "./a"], profile="csv"), "loader"),
        (sort(profile="small", timeout=11), "timeout: .* allows 10 at most, not 11"),
        (sort(profile="small", memory_mb=1025), "memory_mb: .* 1024 at most"),
        (sort(profile="small", cpus=1.5), "cpus: .* 1 at most"),
        (sort(profile="small", disk_mb=1025), "disk_mb: .* 1024 at most"),
        (sort(profile="small", max_output=2 << 20), "max_output: .* 1048576 at most"),
    ],
)
def test_an_action_cannot_widen_its_grant(load, action, message):
    with pytest.raises(InvalidAction, match=message):
        load(PROFILES).decide(action, tenant="support")


def test_a_decision_names_the_whole_grant(load):
    decide = load(PROFILES).decide
    assert decide(sort(profile="csv")).tools == ("cut", "sort")
    assert decide(sort(profile="charts")).image == "charts"
    assert decide(sort(profile="plain", image="other")).image == "other"
    assert decide(Action.wasm("cpython")).image == "cpython"
    assert decide(sort(profile="small")).limits == {"timeout": 10}
    assert decide(sort(profile="small")).reasons[0] == "the profile lowers timeout to 10"
    assert decide(sort(profile="small", timeout=3, memory_mb=1024)).limits == {}
    assert not decide(sort(profile="online")).repeatable
    bare = decide(sort())
    assert (bare.profile, bare.tools, bare.repeatable) == (None, None, True)


def test_a_profile_is_for_its_tenants_alone_and_is_not_hinted_to_others(load):
    decide = load(PROFILES).decide
    assert decide(sort(profile="tracker"), tenant="support").profile.secrets["TOKEN"].hosts
    with pytest.raises(InvalidAction, match="tenant 'sales' may not use 'tracker'"):
        decide(sort(profile="tracker"), tenant="sales")
    with pytest.raises(InvalidAction) as refusal:
        decide(sort(profile="trackr"), tenant="sales")
    assert "tracker" not in str(refusal.value)


@pytest.mark.parametrize(
    ("condition", "hit", "miss"),
    [
        ('kinds = ["Shell"]', Action.shell(""), sort()),
        ('profiles = "csv"', sort(profile="csv"), sort()),
        ('images = ["charts"]', sort(profile="charts"), sort()),
        ("network = true", sort(profile="online"), sort(profile="plain")),
        ("network = false", sort(), sort(profile="online")),
        ("secrets = true", sort(profile="tracker"), sort(profile="online")),
        ("above = { memory_mb = 600, cpus = 4 }", sort(memory_mb=601), sort(memory_mb=600)),
        ("above.timeout = 30", sort(), sort(profile="small")),
        ('labels = ["pii"]', sort(labels={"PII": "yes"}), sort(labels={"a": "pii"})),
        ('labels = ["data=Bank"]', sort(labels={"data": "bank "}), sort(labels=["data"])),
        ('labels = { data = "bank" }', sort(labels={"data": "bank"}), sort(labels={"data": "x"})),
        ('text = ["rm -rf"]', Action.shell("x; RM \t -RF /"), Action.shell("rm -r f")),
        ('text = ["rm -rf"]', Action.command(["rm"], args=["-rf"]), sort(stdin="rm -rf")),
        ('labels = ["sante\u0301"]', sort(labels=["Sant\xe9"]), sort(labels=["sante"])),
        ('text = ["rm\xa0-rf"]', Action.shell("rm -rf"), Action.shell("rm-rf")),
        ('text = ["(a+)+$"]', Action.python("# (a+)+$"), Action.python("aaaa")),
        ('text = "x"\nkinds = "python"', Action.python("x"), Action.shell("x")),
    ],
)
def test_a_rule_raises_or_denies_what_it_matches_and_nothing_else(load, condition, hit, miss):
    raising = load(f'{PROFILES}[[rules]]\nname = "mine"\nmin_risk = "high"\n{condition}')
    raised = raising.decide(hit, tenant="support")
    assert (raised.risk, raised.reasons[-1]) == ("high", "raised: rule 'mine' needs high")
    assert raising.decide(miss, tenant="support").risk != "high"

    denying = load(f"{PROFILES}[[rules]]\ndeny = true\n{condition}")
    with pytest.raises(InvalidAction, match="denied by rule 1"):
        denying.decide(hit, tenant="support")
    assert denying.decide(miss, tenant="support")


def test_a_rule_can_be_for_one_tenant_and_refuses_wasm_that_it_raises(load):
    decide = load('[[rules]]\ntenants = ["trial"]\nmin_risk = "high"').decide
    assert [decide(sort(), tenant=each).risk for each in ("trial", "paid")] == ["high", "medium"]
    with pytest.raises(InvalidAction, match="runs Wasm, but rule 1 needs high"):
        decide(Action.wasm(b""), tenant="trial")


LABELS = st.lists(st.sampled_from("abc"), unique=True)


@given(
    rules=st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["medium", "high"]))),
    labels=LABELS,
    asked=st.sampled_from(Risk),
    granted=st.sampled_from(Risk),
)
def test_the_risk_is_the_highest_of_all_that_apply_in_any_order(rules, labels, asked, granted):
    policy = Policy(
        profiles={"p": {"min_risk": granted}},
        rules=[{"labels": [label], "min_risk": risk} for label, risk in rules],
    )
    applying = [asked, granted, *(risk for label, risk in rules if label in labels)]
    decision = policy.decide(sort(profile="p", risk=asked, labels=labels))
    assert decision.risk == max(applying, key=list(Risk).index)


NOISE = st.text("aB \n", max_size=10)


@given(NOISE, NOISE.filter(str.strip), NOISE, st.integers(1, 5), st.booleans())
def test_a_phrase_is_found_wherever_the_pieces_are_cut(before, phrase, after, size, planted):
    text = before + phrase.swapcase().replace(" ", " \n  ") * planted + after

    def squeezed(words):
        words = words.lower().replace("\n", " ")
        while "  " in words:
            words = words.replace("  ", " ")
        return words

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(phrases, "CHUNK", size)
        found = phrases.find([phrase], text.encode())
    assert bool(found) == (squeezed(phrase) in squeezed(text))


@pytest.mark.parametrize("filler", [b"a", b" "])
def test_the_largest_script_is_read_to_its_end(filler):
    """With backtracking, these near misses would outlast the test's timeout."""
    near = ["a" * 200 + "b", "a a a a a b", "the end"]
    policy = Policy(rules=[{"text": near, "min_risk": "high"}])
    script = b"the " + filler * ((64 << 20) - 20) + b" the end"
    assert policy.decide(Action.shell(script)).risk == "high"


def test_a_script_too_long_to_search_is_refused_not_waved_through():
    policy = Policy(rules=[{"text": [f"p{each}" for each in range(128)], "deny": True}])
    with pytest.raises(InvalidAction, match="can search 8,388,608 bytes"):
        policy.decide(Action.shell(b"a" * ((8 << 20) + 1)))
