"""Deadlines for tests. They bound a hang; they never measure speed."""

import os

import tenacity

SLOWNESS = float(os.environ.get("GOLDCAGE_TEST_SLOWNESS", "1"))
WAIT = 60 * SLOWNESS


def until(condition, what="the condition", seconds=WAIT):
    """Gives `condition()` once it is true. For states of other processes that send no event."""

    def give_up(_):
        raise AssertionError(f"waited {seconds:g} s for {what}")

    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda value: not value),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_exponential(0.005, max=0.1 * SLOWNESS),
        retry_error_callback=give_up,
    )(condition)
