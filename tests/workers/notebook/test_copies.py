"""What a restored Python makes its own, and what it keeps."""

import pytest

from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.stepping import Stepping

DRAW = "random.random(), float(np.random.rand())"
FOR_A_MOMENT = """
states = random.getstate(), np.random.get_state()
random.seed(1); np.random.seed(1)
random.setstate(states[0]); np.random.set_state(states[1])
"""


@pytest.fixture(scope="module")
def parent(sandboxes, image):
    with Stepping(sandboxes, {"image": image}) as session:
        session.value("import random, pandas, numpy as np")
        yield session


@pytest.mark.parametrize(
    ("cell", "alike"),
    [
        ("pass", [False, False]),
        ("random.seed(7)", [True, False]),
        ("random.seed(); from numpy.random import seed; seed(seed=0)", [False, True]),
        (f"np.random.seed(None)\n{FOR_A_MOMENT}", [False, False]),
        ("random.setstate(random.Random(3).getstate())", [True, False]),
    ],
    ids=["unseeded", "python's", "numpy's", "for a moment", "by its state"],
)
def test_a_copy_reseeds_only_what_the_user_has_not(sandboxes, image, parent, tmp_path, cell, alike):
    parent.value(cell)
    with Copy(sandboxes, checkpoint(parent, tmp_path), {"image": image}) as copy:
        ours, theirs = eval(parent.value(DRAW)), eval(copy.value(DRAW))
    assert [a == b for a, b in zip(ours, theirs, strict=True)] == alike


def test_the_watched_functions_pass_for_the_modules_own(parent):
    source = """
        import inspect, pickle
        same = [pickle.loads(pickle.dumps(f)) is f for f in (random.seed, np.random.seed)]
        same, str(inspect.signature(random.seed))
    """
    assert parent.value(source) == repr(([True, True], "(a=None, version=2)"))


def test_a_restored_python_has_the_new_variables_and_keeps_what_cells_set(sandboxes, tmp_path):
    env = {"TOKEN": "old", "GONE": "old", "OWN": "old"}
    with Stepping(sandboxes, env=env) as parent:
        parent.value("import os, random; os.environ['OWN'] = 'mine'")
        saved = checkpoint(parent, tmp_path)
        drawn = parent.value("random.random()")
        with Copy(sandboxes, saved, env={"TOKEN": "new", "OWN": "old"}, copy=False) as moved:
            assert moved.value(f"[*map(os.getenv, {[*env]})]") == repr(["new", None, "mine"])
            assert moved.value("random.random()") == drawn
