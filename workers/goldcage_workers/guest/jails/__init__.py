"""The guest code that only bubblewrap loads.

There the agent stays outside, and each action gets a new jail.

    supervisor   the agent, in a bubblewrap of its own; it serves one sandbox after another
    bwrap        started for each action: new namespaces, and their process 1
    entry        a new interpreter in that jail, which gives up root and waits for its order

No process of an action is forked from the supervisor, so none holds anything that it has seen.
"""
