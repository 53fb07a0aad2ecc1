"""Inspect's own checks of a sandbox provider, on gVisor."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

pytestmark = pytest.mark.anyio
