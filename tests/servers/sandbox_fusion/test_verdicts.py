"""Real programs, on a real worker, as verl scores them."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage_core.config.settings import Settings
from tests.servers.sandbox_fusion.support import post, refusal, scored
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from tests.workers.images import built

pytestmark = pytest.mark.timeout(1500)  # The first run builds the coding image.

POLICY = """
[profiles.starved]
max_cpus = 0.1

[tenants.trainer]
max_jobs = 100
"""
DOUBLE = {
    "python": "print(2 * int(input()))",
    "bash": "read n; echo $((2 * n))",
    "cpp": '#include <cstdio>\nint main() { int n; scanf("%d", &n); printf("%d\\n", 2 * n); }',
    "nodejs": "console.log(2 * require('fs').readFileSync(0, 'utf8'))",
}


@pytest.fixture(scope="module")
def site(base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run_code")
    (folder / "policy.toml").write_text(POLICY)
    for image in (base_image, built.coding()):
        built.adopt(folder / "home", image)
    (folder / "home/bin").symlink_to(Settings.load().home / "bin")
    env = {"GOLDCAGE_POLICY": folder / "policy.toml"}
    with (
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder) as fleet,
        Gateway(fleet, env | {"GOLDCAGE_RUN_CODE_MAX_OUTPUT": 3 << 20}) as gateway,
    ):
        fleet.start_worker(env=env | {"GOLDCAGE_HOME": folder / "home"}, slots=4)
        gateway.fleet, gateway.env = fleet, env
        yield gateway


@pytest.fixture
def key(site):
    return site.key()


def encoded(content):
    return base64.b64encode(content).decode()


def test_each_language_reads_its_input_and_is_found_right(site, key):
    cases = [
        {"language": language, "code": code, "stdin": "21", "expected": "42"}
        for language, code in DOUBLE.items()
    ]
    found = dict(zip(DOUBLE, scored(site, key, *cases), strict=True))
    assert [each["status"] for each in found.values()] == ["success"] * 4, found
    assert [name for name in found if found[name]["compile_status"] == "Finished"] == ["cpp"]


def test_each_way_to_be_wrong_has_its_verdict(site, key):
    cases = [
        ("timeout", {"code": "import time; time.sleep(600)", "timeout": 0.5}),
        ("wrong_answer", {"code": "print(41)", "expected": "42"}),
        ("runtime_error", {"code": "echo no >&2; exit 3", "language": "bash"}),
        ("runtime_error", {"code": "x = b'1' * (400 << 20)", "memory_limit_mb": 64}),
        ("runtime_error", {"code": "int main() { __builtin_trap(); }", "language": "cpp"}),
        ("compile_error", {"code": "int main() { nonsense }", "language": "cpp"}),
        ("compile_timeout", {"code": "#include <regex>", "language": "cpp", "timeout": 0.2}),
        ("timeout", {"code": "for (;;);", "language": "nodejs", "timeout": 0.5}),
    ]
    found = scored(site, key, *(case for _, case in cases))
    assert [each["status"] for each in found] == [verdict for verdict, _ in cases], found
    sleeper, _, failed, greedy, _, unbuilt, *_ = found
    assert sleeper["exit_code"] is None
    assert (failed["exit_code"], failed["stderr"]) == (3, "no\n")
    assert (greedy["exit_code"], greedy["api_response"]["message"]) == (137, "it ran out of memory")
    assert "__main__.cpp:1:" in unbuilt["compile_stderr"]
    assert unbuilt["run_status"] is None


def test_files_go_in_and_come_back_by_their_very_names(site, key):
    code = "from lib import word; open('a[1]', 'wb').write(word); open('a1', 'w')"
    files = {"lib/__init__.py": encoded(rb"word = b'\xff'"), "nothing": None}
    fetch = ["./a[1]", "nothing", "lib", "a?"]
    answer = post(site, key, code, files=files, fetch_files=fetch, memory_limit_MB=-1).json()
    assert (answer["status"], answer["files"]) == ("Success", {"./a[1]": encoded(b"\xff")})
    assert answer["message"].count("was not fetched") == 2


def test_long_output_is_whole_or_else_no_verdict(site, key):
    whole = post(site, key, "for n in range(300_000): print(n)", run_timeout=2).json()
    assert whole["run_result"]["stdout"] == "".join(f"{n}\n" for n in range(300_000))
    too_long = post(site, key, "print('x' * 3_999_999)")
    assert "stdout of 4,000,000 bytes is too long" in refusal(too_long, 200)
    too_large = post(site, key, "open('a', 'w').write('x' * 4_000_000)", fetch_files=["a"])
    assert "fetch_files are too large" in refusal(too_large, 200)


def test_an_image_without_the_language_is_not_the_programs_fault(site, key):
    with Gateway(site.fleet, site.env | {"GOLDCAGE_RUN_CODE_NODEJS_IMAGE": "base"}) as gateway:
        message = refusal(post(gateway, key, "1", "nodejs"), 422)
    assert message == "the gateway's [run_code] nodejs_image: 'base' has no node"


def test_a_starved_program_is_not_timed_out(site, key):
    """With a tenth of a processor, it meets the wall limit of 4 s and not its own of 1 s."""
    code = "import time\nend = time.monotonic() + 4.1\nwhile time.monotonic() < end: pass\nprint(1)"
    with Gateway(site.fleet, site.env | {"GOLDCAGE_RUN_CODE_PROFILE": "starved"}) as gateway:
        (found,) = scored(gateway, site.key("starved"), {"code": code, "timeout": 1})
        assert gateway.process.events("request", status=307)
    assert (found["status"], found["stdout"]) == ("success", "1\n")
    jobs = site.ledger.admin.jobs(tenant="starved")
    assert [job.state for job in jobs] == ["succeeded", "timed_out"]


def test_128_callers_at_once_get_no_wrong_verdict(site):
    cases, verdicts = [], []
    for n in range(128):
        code, verdict = DOUBLE["python"], "success"
        if n % 32 == 0:
            code, verdict = "while True: pass", "timeout"
        elif n % 4 == 1:
            code, verdict = "print(input())", "wrong_answer"
        elif n % 8 == 2:
            code, verdict = "1 / 0", "runtime_error"
        cases.append({"code": code, "stdin": str(n), "expected": str(2 * n), "timeout": 1})
        verdicts.append(verdict)
    assert [each["status"] for each in scored(site, site.key("trainer"), *cases)] == verdicts
    jobs = list(site.ledger.admin.jobs(tenant="trainer"))
    assert len([job for job in jobs if job.key.endswith("/run")]) == 128
    assert all(job.state.final for job in jobs)


def test_a_killed_worker_costs_no_verdict(base_image, fleet, gateway):
    workers, admin = [fleet.start_worker(lease=2, warm=0) for _ in range(2)], gateway.ledger.admin
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(post, gateway, gateway.key(), "sleep 2; echo done", "bash")
        (job,) = until(lambda: list(admin.jobs(status="running")), "the job's start")
        holder = gateway.ledger.results.standing(job.id).job.attempts[-1].worker
        next(each for each in workers if each.id == holder).kill()
        assert asked.result().json()["run_result"]["stdout"] == "done\n"
    assert len(gateway.ledger.results.read(job.id).result.attempts) > 1
