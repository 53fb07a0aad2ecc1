"""`goldcage drill`: tries what an injected agent would, against canaries of its own.

No drill exploits a kernel, and none is aimed at anything but what `canaries` planted.
"""
