"""What a failed step says, and the log that it keeps."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.errors import HostError
from goldcage_infra.setup.progress import complaint, keeping_log, run

UNMET = """Some packages could not be installed.
The following packages have unmet dependencies:
 tool : Depends: libtool9 but it is not installable
E: Unable to correct problems, you have held broken packages.
"""
CLASH = """Unpacking tool (1.0) ...
dpkg: error processing archive /tmp/apt-dpkg-install-x/07-tool_1.0_all.deb (--unpack):
 trying to overwrite '/usr/bin/tool', which is also in package other 2.0
E: Sub-process /usr/bin/dpkg returned an error code (1)
"""


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (UNMET, "tool : Depends: libtool9 but it is not installable"),
        (CLASH, "package tool: trying to overwrite '/usr/bin/tool', which is also in package"),
        ("E: Unable to locate package tol\nE: apt failed", "Unable to locate package tol"),
        ("E: cannot fetch http://me:secret@example.com/a", "cannot fetch http://example.com/a"),
    ],
)
def test_the_cause_is_picked_from_apts_output(output, cause):
    assert cause in complaint(output)


@given(st.lists(st.sampled_from([*UNMET.splitlines(), *CLASH.splitlines(), "", "subprocess"])))
def test_any_output_gives_one_line(lines):
    assert len(complaint("\n".join(lines)).splitlines()) == 1


@pytest.mark.needs_setup
def test_a_package_whose_script_fails_is_named_with_the_cause_and_the_log(tmp_path):
    (control := tmp_path / "tool/DEBIAN").mkdir(parents=True)
    control.chmod(0o755)
    (control / "control").write_text("Package: tool\nVersion: 1\nArchitecture: all\n")
    (control / "postinst").write_text("#!/bin/sh\nln -s a /absent/man1/a; echo Leaving; exit 1")
    (control / "postinst").chmod(0o755)
    subprocess.run(["dpkg-deb", "--build", control.parent], check=True, capture_output=True)
    (tmp_path / "root/var/lib/dpkg").mkdir(parents=True)
    script = f"""
        echo from http://me:secret@example.com
        cd {tmp_path}; dpkg --root=$PWD/root --log=dpkg.log --force-script-chrootless -i tool.deb
        seq 5000; echo E: dpkg failed; exit 1
    """
    log = tmp_path / "logs/tool.log"
    with pytest.raises(HostError) as raised, keeping_log(log):
        run(["sh", "-c", script], print, "cannot build")
    assert str(raised.value) == (
        "cannot build: package tool: ln: failed to create symbolic link '/absent/man1/a': "
        f"No such file or directory; the whole log is in {log}"
    )
    assert log.read_text().startswith("from http://example.com\n")
    assert log.parent.stat().st_mode & 0o077 == 0


def test_the_cause_is_told_even_if_the_log_cannot_be_kept(tmp_path):
    with pytest.raises(HostError, match=r"^failed: full$"), keeping_log(tmp_path / "no/such/log"):
        run(["sh", "-c", "echo full; exit 1"], print, "failed")
