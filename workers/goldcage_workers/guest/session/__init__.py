"""What the agent and the keeper do in a session. The host sends this code, and `late` loads it.

    steps        the agent's loop: loads each step, runs it, and answers calls on files
    background   what goes on whether or not a step runs
    running      carries one step's input and output, and stops it when told to
    interpreter  the agent's handle on the Python that keeps the variables
    notebook     the script which that Python runs
    transfers    a step's inputs and outputs, and `calls` on files, all done in `disguise`
    steward      the keeper's part; with `strays` it tells which processes are a step's

These modules import one another by name, never as attributes of this package.
"""
