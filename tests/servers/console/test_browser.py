"""The console in headless Chromium. `visit` also checks every test's requests and script errors."""

import re

import pytest
from playwright.sync_api import expect

from goldcage import Action, Client
from goldcage_core.ledger.content.log import entry
from tests.servers.console.support import Tenant, finish, png


@pytest.fixture(scope="module")
def worker(fleet):
    return fleet.start_worker("medium")


@pytest.fixture
def cage(fleet, worker, tenant):
    with Client(fleet.url, tenant=tenant.name) as client:
        yield client


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def listed(page):
    return page.locator("td.id")


def state(page):
    return page.locator(".titled .status")


def test_signing_in_with_a_key_and_out_again(visit, tenant):
    job = tenant.finished()
    page = visit(path=f"jobs/{job}")
    page.get_by_label("Key").fill("gc_wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not known")

    page.get_by_label("Key").fill(f"  {tenant.key} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {job}")
    assert page.evaluate("document.cookie + localStorage.length + sessionStorage.length") == "00"

    press(page, "Sign out")
    expect(page.get_by_label("Key")).to_be_visible()
    assert page.request.get("/v1/jobs").status == 401


def test_a_link_signs_in_and_leaves_its_key_nowhere(visit, gateway):
    key, page = gateway.key(operator=True), visit()
    page.goto(f"/console#key={key}")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")

    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert key not in str([page.url, [each["url"] for each in history], visit.requested])
    assert key not in gateway.process.log

    gateway.revoke(key)
    expect(page.get_by_label("Key")).to_be_visible()


def test_a_running_jobs_output_arrives_and_it_is_cancelled_and_retried(visit, tenant, cage):
    script = "import itertools, time\nfor n in itertools.count(): print('tick', n); time.sleep(0.2)"
    job = cage.submit(Action.python(script, timeout=170))
    page = visit(tenant.key, "jobs")
    page.get_by_role("link", name=job.id).click()

    output = page.get_by_label("Output")
    expect(page.get_by_role("group", name="Code")).to_contain_text("itertools.count()")
    expect(output).to_contain_text("tick 0")
    expect(output).to_contain_text(f"tick {output.inner_text().count('tick') + 2}")
    expect(state(page)).to_have_text("running")

    press(page, "Cancel")
    press(page, "Cancel the job")
    expect(state(page)).to_have_text("cancelled")
    result = job.result()
    expect(output).to_have_text(result.stdout_text)
    expect(page.locator(".timeline li > span")).to_have_text(
        ["Submitted", "Claimed", "Began", "Cancelled"]
    )
    expect(page.locator(".reasons")).to_contain_text(result.reasons[0][1:])

    press(page, "Retry")
    press(page, "Run it again")
    expect(page.locator(".facts")).to_contain_text(["Retry of" + job.id])
    cage.job(page.url.rpartition("/")[2]).cancel()


def test_output_goes_on_after_the_gateway_restarts(visit, gateway, tenant):
    claim = tenant.running()
    claim.log(entry("stdout", b"before\n"))
    page = visit(tenant.key, f"jobs/{claim.job.id}")
    expect(page.get_by_label("Output")).to_have_text("before")

    gateway.process.stop()
    expect(page.get_by_text("Cannot reach the gateway")).to_be_visible()
    finish(claim, stdout=b"after\n")
    gateway.start()
    expect(page.get_by_label("Output")).to_have_text("before\nafter")
    expect(page.get_by_text("Cannot reach the gateway")).to_be_hidden()


def test_a_tenant_pages_through_and_searches_only_its_own_jobs(visit, gateway, tenant):
    other = Tenant(gateway).submit(delay=600, labels={"run": "7"})
    jobs = [tenant.submit(delay=600, labels={"run": str(n)}) for n in range(52)][::-1]
    tenant.ledger.admin.cancel(jobs[3])
    page = visit(tenant.key, "")
    expect(page.locator(".bar nav a")).to_have_text(
        ["Overview", "Jobs", "Sessions", "Dead letters"]
    )
    expect(listed(page)).to_have_text(jobs[:50])
    press(page, "Older")
    expect(listed(page)).to_have_text(jobs[50:])

    page.keyboard.press("/")
    page.keyboard.type("run=7")
    expect(listed(page)).to_have_text([jobs[-8]])
    page.reload()
    expect(listed(page)).to_have_text([jobs[-8]])
    search = page.get_by_role("searchbox")
    search.fill(f" {jobs[9].upper()}")
    expect(listed(page)).to_have_text([jobs[9]])
    search.fill(other)
    expect(page.get_by_text("No job matches")).to_be_visible()
    search.fill("")
    page.get_by_label("Status").select_option("cancelled")
    expect(listed(page)).to_have_text([jobs[3]])

    page.goto("/console#/workers")
    expect(page.get_by_text("For operators")).to_be_visible()


def test_an_operator_watches_the_fleet_and_pauses_a_queue(visit, gateway, worker, cage):
    page = visit(gateway.key(operator=True), "")
    medium = page.locator(".queue", has_text="medium risk")
    press(page, "Pause medium")
    expect(medium.locator(".status")).to_have_text("paused")
    job = cage.submit(Action.python("pass"))
    expect(medium.locator(".chart", has_text="Depth")).to_contain_text("1queued")

    page.keyboard.press("Enter")  # The button has kept the focus through each refresh.
    assert job.result().status == "succeeded"
    for title in ("Throughput", "Latency"):
        line = medium.locator(".chart", has_text=title).locator("path").last
        expect(line).to_have_attribute("d", re.compile(r"M\d"))

    page.get_by_role("link", name="Workers", exact=True).click()
    expect(page.locator("tr", has_text=worker.id)).to_contain_text(re.compile(r"\d ready base"))


def test_dead_letters_are_replayed(visit, tenant):
    dead = [tenant.dead() for _ in range(3)]
    page = visit(tenant.key, "dead-letters")
    expect(page.get_by_text("its worker vanished")).to_have_count(3)
    press(page, f"Replay {dead[0]}")
    press(page, "Go back")
    press(page, f"Replay {dead[1]}")
    press(page, "Replay")
    expect(listed(page)).to_have_text([dead[2], dead[0]])
    press(page, "Replay these 2")
    press(page, "Replay")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert all(tenant.ledger.results.standing(each).job.child for each in dead)


def test_a_sessions_steps_are_shown_and_it_is_closed(visit, gateway, tenant, cage):
    with cage.session() as session:
        step = session.run(Action.python("6 * 7"))
        expect(visit(Tenant(gateway).key, "sessions").get_by_text("No sessions")).to_be_visible()
        page = visit(tenant.key, "sessions")
        page.get_by_role("link", name=session.id).click()
        page.get_by_role("link", name=step.job_id).click()
        expect(page.locator(".card", has_text="Value").locator("pre")).to_have_text("42")

        page.go_back()
        press(page, "Close")
        press(page, "Close the session")
        expect(state(page)).to_have_text("closed")
        assert session.state() == "closed"


def test_the_overview_shows_an_operator_every_holder_and_a_tenant_itself(visit, gateway, tenant):
    other = Tenant(gateway)
    for each in (tenant, other):
        each.finished(stdout=b"x" * 300_000)
    holders = visit(gateway.key(operator=True), "overview").locator(".storage")
    expect(holders).to_contain_text(tenant.name)
    expect(holders).to_contain_text(other.name)
    holders = visit(tenant.key, "overview").locator(".storage")
    expect(holders.locator("tbody tr")).to_have_text([re.compile(f"{tenant.name}.*B")])


def test_no_page_is_wider_than_a_phone(visit, gateway, tenant):
    long = "w" * 250
    job = tenant.finished(
        long, options={"labels": {long: long}}, stdout=long.encode(), files={long: png(900, 9)}
    )
    page = visit(gateway.key(operator=True), viewport={"width": 360, "height": 700})
    for path in ("overview", "jobs", f"jobs/{job}", "sessions", "workers", "dead-letters"):
        page.goto(f"/console#/{path}")
        expect(page.locator(".bar [aria-current]")).to_have_attribute(
            "href", f"#/{path.partition('/')[0]}"
        )
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
