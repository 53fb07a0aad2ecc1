"""Programs for every runtime. Each has a twin of the same name in ../wasm/programs.py."""

SCRIPTS = {
    "echo": """
        import os, sys
        sys.stdout.writelines(f"{word}\\n" for word in sys.argv[1:])
        sys.stderr.writelines(f"{name}={value}\\n" for name, value in os.environ.items())
    """,
    "cat": "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())",
    "exit7": "import sys; print('out'); print('err', file=sys.stderr); sys.exit(7)",
    "copy": """
        import sys
        content = open(sys.argv[1], "rb").read()
        open(sys.argv[2], "wb").write(content)
    """,
    "flood": """
        import sys
        print("first")
        for _ in range(100):
            sys.stdout.buffer.write(bytes(1 << 20))
        print("last")
    """,
    "spin": "print('before')\nwhile True: pass",
    "sleep": "import time; print('before'); time.sleep(9999)",
    "hog": "print('before'); filled = b'x' * (512 << 20)",
    "fill": """
        try:
            with open("a", "wb", buffering=0) as file:
                for _ in range(64):
                    file.write(bytes(1 << 20))
        except OSError as error:
            raise SystemExit(error.errno)
    """,
    "random": "import os; os.write(1, os.urandom(16))",
}
