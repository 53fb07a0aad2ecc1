import pytest

from tests.servers.console.support import Tenant
from tests.support.chromium import launched
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.support.waiting import WAIT


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with RedisServer(folder / "redis") as redis, Fleet(redis.url, folder / "fleet") as started:
        yield started


@pytest.fixture(scope="module")
def gateway(fleet):
    with Gateway(fleet) as started:
        yield started


@pytest.fixture
def tenant(gateway):
    yield Tenant(gateway)
    admin = gateway.ledger.admin  # What is left in the queue would stand before the next test's.
    admin.cancel_all([job.id for job in admin.jobs(status="queued")])


# Not for the whole run: while Playwright is open, asyncio.run fails in this thread.
@pytest.fixture(scope="module")
def browser():
    with launched() as started:
        yield started


@pytest.fixture
def visit(browser, gateway):
    """Opens the console. Afterwards: no script failed, and no request left its origin."""
    contexts, requested, faults = [], [], []

    def opened(key=None, path=None, **options):
        contexts.append(context := browser.new_context(base_url=gateway.url, **options))
        context.set_default_timeout(WAIT * 1000)
        context.on("request", lambda request: requested.append(request.url))
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page = context.new_page()
        page.refusals = []
        page.on("console", lambda line: "violates" in line.text and page.refusals.append(line.text))
        if key:
            context.request.post("/v1/sign-in", headers={"Authorization": f"Bearer {key}"})
        if path is not None:
            page.goto(f"/console#/{path}")
        return page

    opened.requested = requested
    yield opened
    refusals = [line for each in contexts for line in getattr(each.pages[0], "refusals", ())]
    for context in contexts:
        context.close()
    assert requested
    assert [url for url in requested if not url.startswith(f"{gateway.url}/")] == []
    assert faults == []
    assert refusals == []
