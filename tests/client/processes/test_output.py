import asyncio
import threading
from contextlib import aclosing, closing

from goldcage import Action, AsyncClient, Client, cli_api
from tests.client.processes.support import CAT, check_places, numbers, read_until, whole
from tests.support.waiting import WAIT

COUNT = 700_000
FLOOD = f"echo 0 >&2; read -r _; seq {COUNT}"


def stdout(chunks):
    return [chunk for chunk in chunks if chunk.stream == "stdout"]


def test_a_follower_gets_all_of_an_output_that_is_far_past_its_cap(here, there):
    process = there.process(here.start(Action.shell(FLOOD, max_output=4096)).id)
    logs = process.logs(follow=True)
    assert next(logs).stream == "stderr"
    process.write("\n")
    assert whole(logs) == numbers(COUNT)
    assert process.state() == "succeeded"

    late = stdout(process.logs(follow=True))
    check_places(late, numbers(COUNT))
    assert [each.dropped for each in late if each.dropped] == [process.result().cuts["stdout"].size]


def test_a_late_reader_of_a_running_process_is_told_what_it_missed(here, far):
    process = here.start(Action.shell(f"{FLOOD}; echo 1 >&2; exec sleep 9999"))
    logs = process.logs(follow=True)
    next(logs)
    process.write("\n")
    next(chunk for chunk in logs if chunk.stream == "stderr")
    logs.close()

    late = stdout(far.process(process.id).logs())
    check_places(late, numbers(COUNT))
    assert late[0].offset == 0
    assert any(chunk.dropped for chunk in late)


def test_output_starts_now_or_at_any_place_before_and_after_the_end(there):
    process = there.start(CAT)
    process.write("before\n")
    read_until(process.logs(follow=True), b"before\n")
    from_now = process.logs(follow=True, since="now")
    process.write("after\n")
    read_until(process.logs(follow=True), b"after\n")
    assert whole(process.logs(since=(3, 0))) == b"ore\nafter\n"
    process.close_stdin()
    process.result(WAIT)

    assert whole(from_now) == b"after\n"
    assert whole(process.logs(since=(3, 0))) == b"ore\nafter\n"
    assert list(process.logs(follow=True, since="now")) == []


def test_under_asyncio_now_comes_before_the_next_write_and_waiting_holds_no_thread(here, way):
    async def main():
        async with AsyncClient(**way) as cage:
            process = await (await cage.attach(here.id)).start(CAT)
            await process.write("before\n")
            followers = [process.logs(follow=True) for _ in range(40)]
            await asyncio.gather(*map(anext, followers))
            waiting = asyncio.gather(*map(anext, followers))

            from_now = process.logs(follow=True, since="now")
            await process.write("after\n")
            assert (await anext(from_now)).data == b"after\n"
            assert {chunk.data for chunk in await waiting} == {b"after\n"}
            threads = threading.active_count()
            await asyncio.gather(*(each.aclose() for each in [*followers, from_now]))
            return threads

    before = threading.active_count()
    assert asyncio.run(main()) - before < 40


def test_the_command_line_follows_any_tenants_process_with_room_for_its_output(site, here):
    process = cli_api.start_for_most_output(here, Action.shell("seq 300000"))
    assert process.result(WAIT).stdout == numbers(300_000)
    with site.client(tenant="other") as other:
        found = cli_api.job_or_process(other, here.start(Action.shell("echo hi; cat")).id)
        assert next(found.logs(follow=True)).offset == 0
        assert not hasattr(cli_api.job_or_process(other, here.id), "pid")


def test_one_that_is_found_as_a_job_is_followed_past_its_max_output(here, way):
    process = here.start(Action.shell("seq 5000; cat", max_output=1024))

    async def follow():
        async with AsyncClient(**way) as cage, aclosing(cage.job(process.id).logs(True)) as chunks:
            async for chunk in chunks:
                if chunk.data.endswith(b"5000\n"):
                    return

    with Client(**way) as cage, closing(cage.job(process.id).logs(follow=True)) as chunks:
        assert read_until(chunks, b"5000\n") == numbers(5000)
    asyncio.run(asyncio.wait_for(follow(), WAIT))
