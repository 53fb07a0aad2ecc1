"""The session's code for the agent and for init. The host sends it, and `loader` loads it.

    steps           the agent's loop: loads each step, runs it, and answers calls on files
    background      what goes on whether or not a step runs
    running         carries one step's input and output, and stops it when told to
    interpreter     the agent's handle on the Python that keeps the variables
    notebook        the script which that Python runs
    transfers       a step's inputs and outputs, and `calls` on files
    as_action_user  lends the agent the action's user, for all that `transfers` does
    session_init    init's part; with `process_tree` it tells which processes are a step's

These modules import one another by name, never as attributes of this package.
"""
