"""Loaded by schemathesis. It keeps requests from waiting, and aims some at things that exist."""

import json
import os
from collections import Counter
from contextlib import suppress

import schemathesis

REAL = json.loads(os.environ["REAL_PARAMETERS"])
_sent = Counter()


@schemathesis.hook
def before_call(context, case, kwargs):
    operation = case.operation
    named = {parameter.name for parameter in operation.query}
    query = case.query = dict(case.query or {})
    if "wait" in named:
        last = query.get("wait", 1)
        with suppress(TypeError, ValueError, IndexError, OverflowError):
            if (
                isinstance(last, dict)
                or 0 < float(last[-1] if isinstance(last, list) else last) <= 3600
            ):
                query["wait"] = 0.001
        if last in (None, []):
            query["wait"] = 0.001
    if "follow" in named:
        query["follow"] = "false"
    _sent[operation.label] += 1
    if _sent[operation.label] % 2 and case.method.upper() != "DELETE" and case.path_parameters:
        real = REAL[operation.path]
        case.path_parameters = {name: real[name] for name in case.path_parameters}
