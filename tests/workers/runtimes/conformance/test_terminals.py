"""Processes on a terminal."""

from tests.support.waiting import until
from tests.workers.runtimes.conformance.features import Feature, shows


@shows(Feature.SESSIONS)
def test_a_terminal_has_a_size_and_job_control(session):
    bash = session.start("command", args=["bash", "--norc"], terminal=(90, 30))
    bash.write(b"stty size; test -O $(tty) && echo own$((1 + 1))\n")
    bash.hears("30 90").hears("own2")
    bash.write(b"sh -c 'trap \"stty size\" WINCH; echo $((6 * 7)); while :; do sleep .1; done'\n")
    bash.hears("42\r").process.resize(300, 50)
    bash.hears("50 300").write(b"\x03")
    until(lambda: bash.heard.rstrip(b"\a").endswith(b"$ "))
    bash.write(b"echo code$?; (exit 5)\n")
    bash.hears("code130")
    until(lambda: bash.heard.rstrip(b"\a").endswith(b"$ "))
    bash.process.close_stdin()
    assert bash.result().exit_code == 5


@shows(Feature.SESSIONS)
def test_a_line_holds_neither_an_interrupt_nor_half_an_erased_character(session):
    script = """
        import signal
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
        print("on")
        print(ascii(input()))
    """
    reader = session.start("python", script, terminal=(80, 24)).hears("on")
    reader.write(b"\x03")
    reader.hears("interrupted").write("a\N{EURO SIGN}\x7fb\n".encode())
    assert reader.result().stdout.split()[-1] == "'ab'"


@shows(Feature.SESSIONS)
def test_a_terminals_last_output_is_not_lost(session):
    result = session.start("command", args=["seq", "30000"], terminal=(80, 24)).result()
    assert result.stdout.split() == [str(number) for number in range(1, 30001)]


@shows(Feature.SESSIONS)
def test_python_loses_none_of_a_long_write_to_a_terminal(session):
    script = """python3 -c 'print("x" * 900_000)'"""
    session.shell("true", shell_name="used")
    for options in {}, {"shell_name": "used"}:
        result = session.start("shell", script, terminal=(80, 24), **options).result()
        assert result.stdout.count("x") == 900_000
    asked = {"terminal": (80, 24), "env": {"PYTHONUNBUFFERED": "yes"}}
    assert session.start("shell", "echo $PYTHONUNBUFFERED", **asked).result().stdout == "yes\r\n"


@shows(Feature.SESSIONS)
def test_a_terminal_that_is_closed_and_opened_again_still_shows_output(session):
    script = "own=$(tty); exec <&- >&- 2>&-; sleep 0.2; echo late >$own"
    assert session.start("shell", script, terminal=(80, 24)).result().stdout == "late\r\n"
