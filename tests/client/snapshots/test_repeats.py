"""A key and a named batch outlast the snapshot that their actions name."""

import pytest

from goldcage import KeyConflict, SnapshotNotFound
from tests.support.waiting import WAIT
from tests.workers.sessions.support import python


def test_a_repeat_finds_its_job_after_the_name_has_moved_or_gone(cage, terms, request):
    name = request.node.callspec.id
    keyed = python("1", snapshot=name, key=name)
    rows = [python("0", snapshot=name), keyed]
    with cage.session(**terms) as session:
        first = session.snapshot(name)
    job_id = cage.run(keyed, WAIT).job_id
    results = cage.map(rows, WAIT, name=name)
    assert [next(results).value for _ in rows] == ["0", "1"]
    results.close()  # The second is in hand, and so not yet delivered.

    with cage.session(**terms | {"memory_mb": 300}, cwd="/work/other") as session:
        session.snapshot(name)
    assert cage.submit(keyed).id == job_id
    with pytest.raises(KeyConflict):
        cage.submit(python("1", snapshot=name, key=name, cwd="/work/other"))

    assert cage.delete_snapshot(name)
    assert cage.delete_snapshot(first.id)
    assert cage.submit(keyed).id == job_id
    again, new = cage.map([*rows, python("2", snapshot=name)], WAIT, name=name)
    assert (again.job_id, new.status) == (job_id, "denied")
    with pytest.raises(SnapshotNotFound):
        cage.submit(python("1", snapshot=name, key="another"))
