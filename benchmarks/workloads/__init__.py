"""The real work that the benchmark times, as shell scripts for the image of `image.py`."""

from typing import NamedTuple

PACKAGES = "/usr/local/lib/python3.11/dist-packages"
REPOSITORY, SOURCE, WHEELS = "/opt/repository", "/opt/hiredis", "/opt/wheels"
INSTALLED = "requests", "rich"
_OBJECTS = "{alloc,async,hiredis,net,read,sds}.o"


class Workload(NamedTuple):
    """A script that starts in an empty folder, and words that it prints only if it did its work."""

    name: str
    script: str
    proof: str


WORKLOADS = (
    Workload("`import pandas`", "python3 -c 'import pandas; print(pandas.Series)'", "Series"),
    Workload(
        "`git status`",
        f"git -c safe.directory='*' -C {REPOSITORY} status",
        "working tree clean",
    ),
    Workload(
        "A pytest run",
        f"cp -r {PACKAGES}/toolz . && python3 -m pytest --quiet toolz",
        " passed",
    ),
    Workload(
        "A C build",
        f"cp -r {SOURCE}/. . && make CFLAGS='-O2 -fPIC' {_OBJECTS} && cc -shared *.o && ls",
        "a.out",
    ),
    Workload(
        "`pip install`",
        f"python3 -m pip install --no-index --find-links={WHEELS} --target=lib "
        + " ".join(INSTALLED),
        "Successfully installed",
    ),
)
