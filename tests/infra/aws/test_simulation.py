import pytest

from tests.infra.aws.simulation import SCENARIOS, simulate


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_fleet_grows_from_zero_does_all_the_work_and_returns_to_zero(scenario):
    ours = simulate(scenario)
    assert (ours["unfinished"], ours["last hosts"]) == (0, 0)
    assert 100 < ours["peak hosts"] <= 1000
    assert ours["mean wait"] <= simulate(scenario, on_cpu=True)["mean wait"]
    assert ours == simulate(scenario)
