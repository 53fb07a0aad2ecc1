"""The modes of files on their way into and out of a sandbox."""

USUAL_MODE = 0o644
"""A file that has this mode travels without one."""
MODE_BITS = 0o775
"""What a saved file keeps of its mode: it is never setuid, setgid, sticky or world-writable."""
