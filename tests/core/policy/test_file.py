"""Reading the file: every mistake with its line, and edits while it is in force."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import ConfigError
from goldcage_core.policy import Policy, PolicyFile, watching
from goldcage_core.policy.lines import Lines
from goldcage_core.policy.reading import read
from tests.support.paths import CHECKOUT

SECRET = '[profiles.a]\nhosts = ["a.example"]\nsecrets.T = '
RULE = "[[rules]]\ndeny = true\n"
MISTAKES = [
    ('default_risk = "low"', 1, "only a profile can grant it"),
    ('\ndefualt_risk = "high"', 2, "did you mean 'default_risk'"),
    ('[profiles.a]\nminrisk = "high"', 2, "did you mean 'min_risk'"),
    ('[profiles.a]\nmin_risk = "hihg"', 2, "did you mean 'high'"),
    ('[profiles.a]\ndefault_risk = "high"', 2, "belongs at the top"),
    ("[profiles.a]\nmax_cpus = 1\nMax_Cpus = 2", 2, "set twice"),
    ("[profiles.a]\nmax_timeout = true", 2, "must be a number"),
    ("[profiles.a]\ntools = []", 2, "lets nothing run"),
    ('[profiles.a]\ntools = [\n"cut",\n"sort -u",\n]', 4, "not a program"),
    ('[profiles.a]\ntools = ["/bin/../x"]', 2, "not a program"),
    ('\n[profiles."a b"]', 2, "not a valid name"),
    (SECRET + '{ from = "env:T", hosts = ["b.example"] }', 3, "cannot reach b.example"),
    (SECRET + '{ from = "env:T", hosts = ["a.example:8443"] }', 3, "cannot reach"),
    (SECRET + '{ from = "env:T" }', 3, "hosts: is missing"),
    (SECRET + '{ from = "file:t", hosts = "a.example" }', 3, "absolute path"),
    (SECRET + '{ from = "env:T", hosts = "a.example", header = "Host" }', 3, "header for cred"),
    (SECRET + '{ from = "env:T", hosts = "a.example", header = "A\\r\\nB" }', 3, "header for"),
    (RULE, 1, "would match every action"),
    ('[[rules]]\ntext = "a"', 1, "either min_risk or deny"),
    ('[[rules]]\ntext = "a"\nmin_risk = "low"', 3, "never lowers"),
    (RULE + 'text = "a"\n' + RULE + "text = []", 6, "rules.2.text: is empty"),
    (RULE + 'text = [" "]', 3, "blank"),
    (RULE + "above = {}", 3, "is empty"),
    (RULE + "above.memory = 1", 3, "did you mean 'memory_mb'"),
    ("[profiles.csv]\n" + RULE + 'profiles = ["cvs"]', 4, "did you mean 'csv'"),
    (RULE + f"text = {[str(each) for each in range(201)]}", 1, "the limit is 200"),
    ("[rules]\ndeny = true", 1, "double brackets"),
    ("[tenants.a]\nmax_job = 1", 2, "did you mean 'max_jobs'"),
    ('[tenants.a]\nmax_jobs = "1"', 2, "without quotes"),
    ("[tenants.a]\nmax_sessions = -1", 2, "max_sessions"),
    ('[tenants."*"]\nwebhooks = [\n"https://a.example/in",\n]', 3, "leave out any scheme"),
    ('[tenants."a*"]', 1, "not a valid name"),
    ("[tenants]\nmax_jobs = 5", 2, r'under \[tenants."\*"\]'),
    ("[tenants.*]\nmax_jobs = 5", 1, r'write \[tenants."\*"\]'),
    ("version = 2", 1, "reads version 1"),
    ("\n\na = \nb = 1", 3, "not valid TOML"),
    ("a =\xa01", 1, "retype the no-break space"),
    ("a = " + "9" * 5000, 1, "not valid TOML"),
    ("a = " + "[" * 5000, 1, "nested too deeply|not valid TOML"),
    ("\n" + "a." * 100_000 + "a = 1", 2, "nested too deeply"),
    (b"\n# \xe9", 2, "not UTF-8"),
]


@pytest.mark.parametrize(("content", "line", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_bad_policy_names_its_fault_and_line(load, content, line, message):
    with pytest.raises(ConfigError, match=rf"policy\.toml:{line}: .*({message})"):
        load(content)


def test_a_file_that_cannot_be_a_policy_is_refused(load, tmp_path):
    with pytest.raises(ConfigError, match="larger than 1 MiB"):
        load("#" * (2 << 20))
    with pytest.raises(ConfigError, match="cannot read"):
        PolicyFile(tmp_path / "absent.toml")


@pytest.mark.parametrize("pasted", ['"hunter2"', '{ from = "hunter2", hosts = "a.example" }'])
def test_a_secret_pasted_into_the_file_is_refused_and_not_repeated(load, pasted):
    with pytest.raises(ConfigError, match="env:NAME") as refusal:
        load(SECRET + pasted)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_reads_the_same_however_it_was_saved(load, encoding):
    saved = (
        '\r\nDefault_Risk = "HIGH"\r\n\r\n[Profiles.A]\r\nHOSTS = " A.Example. "\r\n'
        'Secrets.Token = { FROM = "ENV:Token", Hosts = ["a.example"] }'
    )
    secret = {"source": "env:Token", "hosts": ["a.example"]}
    profile = {"hosts": ["a.example"], "secrets": {"Token": secret}}
    clean = Policy(default_risk="high", profiles={"A": profile})
    assert load(saved.encode(encoding)).digest == clean.digest != Policy().digest


def test_lines_are_not_misled_by_strings_comments_or_nesting():
    lines = Lines(
        'a = """\n[fake]\nb = \\""" ]"""  # [c]\n'
        "'d.e' . f = [ # ,\n  1979-05-27 07:32:00,\n  { g = '''\n''', h = [[],\n2] },\n]\n"
        "[[r]]\n[[r]]\n[r.s]\nt = 1"
    )
    assert lines.of(("fake",)) == 1
    assert lines.of(("d.e", "f", 0)) == 5
    assert lines.of(("d.e", "f", 1, "h", 1)) == 8
    assert lines.of(("r", 1, "absent")) == 11
    assert lines.of(("r", 1, "s", "t")) == 13


KEYS = "profiles rules a secrets hosts tools from above text labels deny min_risk kinds '#'"
KEY = st.lists(st.sampled_from(KEYS.split()), min_size=1, max_size=4).map(".".join)
VALUE = st.recursive(
    st.sampled_from(["1", "nan", "true", '"a"', '"high"', "'''\n]'''", "1979-05-27"]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{','.join(items)}]")
        | st.builds("{{ {} = {} }}".format, KEY, inner)
    ),
    max_leaves=4,
)
STATEMENT = st.builds("{} = {}".format, KEY, VALUE) | KEY.map("[{}]".format)


@given(st.lists(STATEMENT | KEY.map("[[{}]]".format), max_size=5).map("\n".join))
def test_any_file_gives_a_policy_or_mistakes_on_its_own_lines(text):
    reading = read(text.encode())
    assert (reading.policy is None) == bool(reading.mistakes)
    assert all(1 <= each.line <= text.count("\n") + 1 for each in reading.mistakes)


def test_the_manuals_examples_are_valid():
    manual = (CHECKOUT / "docs/policy.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert examples
    assert [read(each.encode()).mistakes for each in examples] == [[]] * len(examples)


def test_a_bad_edit_leaves_the_last_good_policy_in_force(write, caplog):
    file = PolicyFile(path := write("version = 1"), interval=0)
    write('default_risk = "high"')
    assert file.current().default_risk == "high"
    for edit, fault in [
        (lambda: write("default_risk = "), "not valid TOML"),
        (lambda: write(""), "is empty"),
        (path.unlink, "cannot read"),
    ]:
        caplog.clear()
        edit()
        assert [file.current().default_risk for _ in range(3)] == ["high"] * 3
        assert fault in file.fault
        assert [record.message for record in caplog.records] == ["policy edit refused"]
    write("version = 1")
    assert (file.current().default_risk, file.fault) == ("medium", None)


def test_half_of_a_save_is_never_in_force(write, monkeypatch):
    whole = 'version = 1\n[[rules]]\ntext = "a"\ndeny = true'
    file = PolicyFile(write(whole), interval=0)
    write("version = 1\n")
    monkeypatch.setattr(watching.time, "sleep", lambda _: write(whole + "\n"))
    assert file.current().rules
