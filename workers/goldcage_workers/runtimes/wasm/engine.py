"""The only code that uses wasmtime. Run as a module, it compiles the file that it is given."""

import codecs
import os
import sys
from collections.abc import Mapping, Sequence

import wasmtime

CANNOT_RUN = 126
TRAPPED = 134  # As wasmtime's own command exits.


class Engine:
    """Compiles and runs WASI modules.

    It starts no thread until a module runs, so the process that holds it can fork.
    """

    def __init__(self, parallel: bool = False, prefix: str = "wasm: ") -> None:
        """Sets up wasmtime. Each message that it writes to standard error begins with `prefix`."""
        self._prefix = prefix
        config = wasmtime.Config()
        config.parallel_compilation = parallel
        self._engine = wasmtime.Engine(config)
        self._linker = wasmtime.Linker(self._engine)
        self._linker.define_wasi()
        # wasmtime's own refuses codes above 125.
        self._linker.allow_shadowing = True
        kind = wasmtime.FuncType([wasmtime.ValType.i32()], [])
        self._linker.define_func("wasi_snapshot_preview1", "proc_exit", kind, _exit)

    def compile(self, source: bytes, out: int) -> int:
        """Writes native code to the descriptor `out`, and gives an exit code."""
        source = source.removeprefix(codecs.BOM_UTF8).lstrip()
        try:
            if not source.startswith((b"\0asm", b"(", b";;")):
                raise wasmtime.WasmtimeError("it is neither binary Wasm nor its text format")
            module = wasmtime.Module(self._engine, source)
            if "_start" not in (export.name for export in module.exports):
                raise wasmtime.WasmtimeError("it exports no _start")
            self._linker.instantiate_pre(module)
        except wasmtime.WasmtimeError as error:
            return self._fail(CANNOT_RUN, f"not a WASI preview 1 command: {error}")
        with open(out, "wb", closefd=False) as file:
            file.write(module.serialize())
        return 0

    def run(
        self,
        compiled: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        work: str,
        read_only: Mapping[str, str],
    ) -> int:
        """Runs a compiled module, and returns its exit code.

        `read_only` maps the module's paths to ours. Memory is the cgroup's to limit.
        """
        wasi = wasmtime.WasiConfig()
        wasi.argv, wasi.env = list(argv), list(env.items())
        wasi.inherit_stdin()
        wasi.inherit_stdout()
        wasi.inherit_stderr()
        wasi.preopen_dir(work, ".")
        for theirs, ours in read_only.items():
            wasi.preopen_dir(ours, theirs, fs_mutable=False)
        store = wasmtime.Store(self._engine)
        store.set_wasi(wasi)
        try:
            module = wasmtime.Module.deserialize_file(self._engine, compiled)
            start = self._linker.instantiate(store, module).exports(store)["_start"]
            if not isinstance(start, wasmtime.Func):
                return self._fail(CANNOT_RUN, "its _start is not a function")
            start(store)
        except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
            return self._fail(TRAPPED, str(error))
        return 0

    def _fail(self, code: int, why: str) -> int:
        os.write(2, f"{self._prefix}{why.strip()}\n".encode(errors="replace"))
        return code


def _exit(code: int) -> None:
    os._exit(code & 255)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as given:
        sys.exit(Engine(parallel=True, prefix="").compile(given.read(), sys.stdout.fileno()))
