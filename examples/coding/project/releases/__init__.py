"""Picks the release to install."""

import tenacity


@tenacity.retry(stop=tenacity.stop_after_attempt(3), reraise=True)
def newest(list_versions):
    return max(list_versions())
