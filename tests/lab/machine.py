"""Runs commands in the lab, on the checkout as it is now. The lab has no network device."""

import compileall
import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.intake.headroom import Host
from goldcage_workers.runtimes.firecracker.disks import PATH
from tests.lab.clock import tsc_khz
from tests.support.paths import CHECKOUT

SOURCES = ("producers", "workers", "infra", "tests", "benchmarks", "examples", "docs")
MEMORY_MB = 4096
# AMD-V with nested paging, less the features that QEMU would warn it cannot emulate.
CPU = (
    "EPYC,+svm,+npt,-rdseed,-sha-ni,-fxsr-opt,-misalignsse,-3dnowprefetch,-osvw,-topoext,"
    "-nrip-save,-xsavec"
)
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}:{PATH}",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "PYTHONPATH": ":".join(str(CHECKOUT / name) for name in ("producers", "workers", "infra")),
    "GOLDCAGE_LAB": "1",
    "GOLDCAGE_TEST_SLOWNESS": "10",
    "GOLDCAGE_FIRECRACKER_START_TIMEOUT": "300",
    # An emulated processor does not speculate, and is much slower with the defences on.
    "GOLDCAGE_FIRECRACKER_KERNEL_ARGS": "mitigations=off",
}


def room():
    """How many labs this host can run at once. QEMU needs about 1 GB beside a lab's memory."""
    free_mb = Host.measure(CHECKOUT).available_mb
    return min(len(os.sched_getaffinity(0)), free_mb // (MEMORY_MB + 1024))


def run(system, commands, *, limit, keep=None):
    """Runs the commands at once, a lab for each, and returns the highest exit code.

    The first one's output is shown as it comes, and each other's whole after it. `keep` is a disk
    that outlives a single command.
    """
    if not shutil.which("qemu-system-x86_64"):
        raise HostError("the lab needs QEMU; `make test-firecracker` installs qemu-system-x86")
    if keep and not keep.exists():
        subprocess.run(["cp", "--sparse=always", system / "disk", keep], check=True)
    cores = sorted(os.sched_getaffinity(0), reverse=True)
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="goldcage-lab-")))
        _pack(work / "jobs.tar", commands)
        labs = [
            stack.enter_context(_started(system, work, job, cores[job], limit, keep))
            for job in range(len(commands))
        ]
        return max(_finish(qemu, folder, limit) for qemu, folder in labs)


@contextmanager
def _started(system, work, job, core, limit, keep):
    (folder := work / str(job)).mkdir()
    (folder / "disk").symlink_to(keep.absolute() if keep else system / "disk")
    # With setpriv, QEMU dies with us; with timeout, at the limit.
    guard = ["setpriv", "--pdeathsig=TERM", "timeout", "--foreground", str(limit)]
    argv = [*guard, *_only_on(core), *_qemu(system, job, throwaway=not keep)]
    # A pipe that nobody reads yet would fill, and stall its lab.
    with (
        (folder / "held").open("wb") as held,
        subprocess.Popen(
            argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=held if job else subprocess.PIPE
        ) as qemu,
    ):
        try:
            yield qemu, folder
        finally:
            qemu.terminate()


def _finish(qemu, folder, limit):
    while qemu.stdout and (output := qemu.stdout.read1()):
        _show(output)
    qemu.wait()
    _show((folder / "held").read_bytes())
    status, console = folder / "status", folder / "console"
    if status.exists() and status.read_text().strip():
        return int(status.read_text())
    if console.exists():
        print(console.read_text(errors="replace")[-4000:], file=sys.stderr)
    cause = f"ran past {limit} s" if qemu.returncode == 124 else "stopped"
    raise HostError(f"the lab {cause} before its command ended; its console is above")


def _show(output):
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


def _only_on(core):
    """Keeps QEMU's threads from running at once, since 7.2 has a race that freezes the lab.

    Entering a nested guest, it writes its pending interrupts without a lock. That can erase a
    timer interrupt which another thread just raised, and the kernel then never sets another timer.
    """
    return ["taskset", "--cpu-list", str(core)]


def _qemu(system, job, throwaway):
    kernel_args = "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 tsc=reliable"
    disk = f"file=disk,format=raw,if=none,id=a,cache=unsafe,snapshot={'on' if throwaway else 'off'}"
    options = [
        ("-accel", "tcg,tb-size=512"),
        ("-cpu", CPU),
        ("-machine", "q35"),
        ("-m", str(MEMORY_MB)),
        ("-display", "none"),
        ("-nic", "none"),
        ("-sandbox", "on,spawn=deny,elevateprivileges=deny"),
        ("-kernel", system / "vmlinuz"),
        ("-initrd", system / "initramfs"),
        ("-append", f"{kernel_args} tsc_early_khz={tsc_khz()} job={job}"),
        ("-serial", "file:console"),
        ("-drive", disk),
        ("-drive", "file=../jobs.tar,format=raw,if=none,id=b,readonly=on"),
        ("-device", "virtio-blk-pci,drive=a"),
        ("-device", "virtio-blk-pci,drive=b"),
        ("-device", "virtio-serial-pci"),
        ("-chardev", "file,id=output,path=/dev/stdout"),
        ("-chardev", "file,id=status,path=status"),
        ("-device", "virtserialport,chardev=output,nr=1"),
        ("-device", "virtserialport,chardev=status,nr=2"),
    ]
    words = [word for option in options for word in option]
    return ["qemu-system-x86_64", "-nodefaults", "-no-reboot", *words]


def _pack(path, commands):
    """Writes the checkout, and a script for each command, to the archive that all labs read."""
    variables = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(CHECKOUT / "pyproject.toml")
        for name in SOURCES:
            copy = path.with_name(name)
            shutil.copytree(CHECKOUT / name, copy, ignore=shutil.ignore_patterns("__pycache__"))
            # Compiling is far quicker out here, and the checkout gets no files of root's.
            compileall.compile_dir(copy, ddir=CHECKOUT / name, quiet=2)
            tar.add(copy, CHECKOUT / name)
        for job, command in enumerate(commands):
            line = shlex.join(["env", *variables, *command])
            script = f"cd {shlex.quote(str(CHECKOUT))} && exec {line}\n".encode()
            member = tarfile.TarInfo(f"job{job}")
            member.size = len(script)
            tar.addfile(member, io.BytesIO(script))
