"""The Wasm runtime: WASI modules under wasmtime, each in a process of its own.

The worker never loads wasmtime. A parent process does so once, and forks for each sandbox:

    parent    forks on request, and sees no tenant's data
    agent     root, in the sandbox's cgroup and namespaces; speaks the guest protocol
    module    unprivileged and chrooted; a second such process compiles, when that is needed
"""

from goldcage_workers.runtimes.wasm.runtime import Wasm

__all__ = ["Wasm"]
