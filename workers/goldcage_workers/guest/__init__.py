"""The agent inside every Linux sandbox. Standard library only, and little of that.

Three processes share the work:

    agent    root; talks to the host, and is the only one that handles the tenant's data
    init     root; process 1 of the action's PID namespace, inside the action's view of the files
    action   its own user; forked by init, it waits for the order that says what to become

A session has more to it, in `session`, which only its sandbox loads.

Every import here is paid for by every sandbox, so `json`, `re`, `enum`, `typing`, and the
modules that bring them (`signal`, `socket`, `ctypes`), are avoided.
"""
