"""The session's code for the agent and for init. The host sends it, and `loader` loads it.

requests        sets the session up, and takes the host's tasks and calls
state           what its commands have in common
in_session      a command that shares its sandbox: a `step`, a `cell` or a `process`
terminal        a process's pseudo-terminal
interpreter     the agent's handles on the Pythons that keep the variables
notebook        the script which each of those runs, with its `notebook_` siblings
shell           the states of shells, which `shell.bash` loads and saves
transfers       answers `calls` on files, with `moving` for moves and removals
descriptions    what a stat or a walk says of a file, with its extended `attributes`
watcher         the process that reports changes to files
layers          a build's layers
saved_layers    a snapshot's layers, with its `saved_` siblings
ports           connects the host to ports inside
session_init    init's part; with `process_tree` it tells which processes are a command's
init_link       the agent's handle on init
"""
