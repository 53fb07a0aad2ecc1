"""A tree with what packers get wrong. A sandbox runs this file too, to describe its own."""

import hashlib
import os
import stat


def fill(top):
    (top / "many").mkdir(parents=True)
    for number in range(1100):
        (top / "many" / f"{number:x}".ljust(number % 100, "-")).touch()
    for name in ("!first", "-", "...", "new\nline", "é", os.fsdecode(b"\xff"), "n" * 255):
        (top / name).write_bytes(os.fsencode(name))
    for size in (4095, 4096, 4097):
        (top / str(size)).write_bytes(os.urandom(size))
    (top / "empty").touch()
    (top / "hollow").mkdir()
    (top / "hollow").chmod(0o3775)
    (top / "many/twin").hardlink_to(top / "4097")
    (top / "far").symlink_to("/" + "long/" * 800)
    os.utime(top / "4095", ns=(0, 5_000_000_000_123_456_789))
    os.utime(top / "4096", ns=(0, 1))
    if os.geteuid() == 0:
        os.chown(top / "4096", 100_000, 4_000_000_000)
    return top


def described(top):
    lines = []
    for folder, folders, files in os.walk(os.fsencode(top)):
        for path in (os.path.join(folder, name) for name in folders + files):
            info, content = os.lstat(path), None
            if stat.S_ISLNK(info.st_mode):
                content = os.readlink(path)
            elif stat.S_ISREG(info.st_mode) and info.st_size:
                with open(path, "rb") as file:
                    content = hashlib.sha256(file.read()).hexdigest(), info.st_nlink
            facts = info.st_mode, info.st_uid, info.st_gid, info.st_mtime_ns, content
            lines.append((path.removeprefix(os.fsencode(top)), *facts))
    return sorted(lines)
