"""Small WASI programs, written in Wasm's text format."""

from wasmtime import wat2wasm

from goldcage_infra.drill.modules import MIB, NEXT, program

TEXT = r"""
  (data (i32.const 64) "before\n") (data (i32.const 72) "first\n") (data (i32.const 80) "last\n")
  (data (i32.const 88) "out\n") (data (i32.const 96) "err\n")
  (func $before (call $write (i32.const 1) (i32.const 64) (i32.const 7)))
"""

BODIES = {
    "nothing": "",
    "echo": """
        (call $load_args) (call $lines (i32.const 1) (i32.const 1))
        (drop (call $env_sizes (i32.const 16) (i32.const 20)))
        (drop (call $env (i32.const 1024) (i32.const 65536)))
        (call $lines (i32.const 2) (i32.const 0))""",
    "cat": "(call $pipe (i32.const 0) (i32.const 1))",
    "exit7": """
        (call $write (i32.const 1) (i32.const 88) (i32.const 4))
        (call $write (i32.const 2) (i32.const 96) (i32.const 4)) (call $exit (i32.const 7))""",
    "exit137": "(call $exit (i32.const 137))",
    "trap": "(call $before) unreachable",
    "copy": """
        (call $load_args)
        (call $pipe (call $open (i32.load (i32.const 1028)) (i32.const 0))
                    (call $open (i32.load (i32.const 1032)) (i32.const 1)))""",
    "flood": f"""
        (call $write (i32.const 1) (i32.const 72) (i32.const 6))
        (loop $more (call $write (i32.const 1) {MIB} {MIB})
          (br_if $more (i32.lt_u {NEXT} (i32.const 100))))
        (call $write (i32.const 1) (i32.const 80) (i32.const 5))""",
    "spin": "(call $before) (loop $more (br $more))",
    "sleep": "(call $before) (call $sleep (i64.const 36000000000000))",
    "hog": """
        (call $before) (drop (memory.grow (i32.const 8192)))
        (memory.fill (i32.const 0) (i32.const 1) (i32.const 536870912))""",
    "fill": f"""
        (local.set $fd (call $open (i32.const 104) (i32.const 1)))
        (loop $more
          (if (i32.eq (call $try_write (local.get $fd) {MIB} {MIB}) (i32.const 51))
            (then (call $exit (i32.const 28))))
          (br_if $more (i32.lt_u {NEXT} (i32.const 64))))""",
    "random": """
        (drop (call $random (i32.const 1024) (i32.const 16)))
        (call $write (i32.const 1) (i32.const 1024) (i32.const 16))""",
}


def module(name):
    return bytes(wat2wasm(program(BODIES[name], TEXT)))


def writer(megabytes):
    """The program `fill`, writing this much."""
    body = BODIES["fill"].replace("(i32.const 64)", f"(i32.const {megabytes})")
    return bytes(wat2wasm(program(body, TEXT)))
