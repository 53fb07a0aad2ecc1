"""Template builds, through E2B's newest Python SDK."""

import e2b
import pytest
from e2b import Sandbox, Template

from goldcage import Client
from tests.servers.e2b.support import options, out

pytestmark = pytest.mark.usefixtures("tenant")


def test_a_template_is_built_and_its_sandboxes_start_ready(site, tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("src/a.py", "src/b.txt", "one file"):
        (tmp_path / name).write_text(name)
    template = (
        Template(file_context_path=tmp_path)
        .from_base_image()
        .copy("one file", "renamed", mode=0o600)
        .set_workdir("/app")
        .copy("src", "whole")
        .copy("src/*.py", "/app/some/", user="root")
        .set_envs({"PATH": "/app/bin:$PATH", "ODD": 'a "b" \\', "LINES": "1\nRUN false"})
        .run_cmd("id -un > by; su''do id -un >> by; echo built-here")
        .set_start_cmd("echo $ODD > /tmp/started; sleep 600", "test -s /tmp/started")
    )
    lines = []
    build = Template.build(template, "app:v1", memory_mb=256, on_build_logs=lines.append)
    assert "built-here" in [each.message for each in lines]
    assert [(each.tag, each.build_id) for each in Template.get_tags("app")] == [
        ("v1", build.build_id)
    ]

    sandbox = Sandbox.create(f"app:{build.build_id}")
    script = 'cat /tmp/started by; echo "$LINES" ${PATH#*:}; stat -c "%n %U %a" ~/renamed */*'
    assert out(
        sandbox, script.replace("${PATH#*:}", "$(echo $PATH | cut -d: -f2)")
    ).splitlines() == [
        *('a "b" \\', "user", "root", "1", "RUN false /app/bin"),
        "/home/user/renamed user 600",
        *("some/a.py root 644", "whole/a.py user 644", "whole/b.txt user 644"),
    ]
    assert sandbox.get_info().memory_mb == 256

    stranger = options(site.gateway, site.gateway.key("stranger"))
    assert (Template.exists("app"), Template.exists("app", **stranger)) == (True, False)
    with pytest.raises(e2b.BuildException, match="build not found"):
        Template.get_build_status(build, **stranger)


def test_a_builds_id_outlasts_the_same_build_and_no_other():
    def build(value):
        return Template.build(Template().from_base_image().set_envs({"A": value}), "app").build_id

    first, again = build("1"), build("1")
    assert (first != again, Template.exists(f"app:{first}")) == (True, True)
    build("2")
    assert not Template.exists(f"app:{first}")


def test_an_image_whose_number_1000_is_taken_gets_another_for_the_user(site, tenant):
    with Client(site.gateway.url, key=site.gateway.key(tenant)) as cage:
        cage.build_image("theirs", dockerfile="FROM base\nRUN sed -i s/sandbox/node/ /etc/passwd")
    assert out(Sandbox.create("theirs"), "id -un; id -u; sudo id -un 1000").split() == [
        *("user", "1001", "node")
    ]


def test_without_python_steps_run_and_sudo_fails_the_build_with_its_cause():
    template = Template().from_base_image().run_cmd("rm /usr/bin/python3", user="root")
    with pytest.raises(e2b.BuildException, match=r"I-am-user\nsudo: it needs python3"):
        Template.build(template.run_cmd("echo I-am-$(id -un); sudo true"), "plain")
    assert not Template.exists("plain")


@pytest.mark.parametrize(
    ("template", "named"),
    [
        (Template().from_image("registry.example/app"), "registr"),
        (Template().from_image("base", username="a", password="b"), "fromImageRegistry"),
        (Template().from_base_image().set_user("a\nRUN id"), "cannot be a name"),
        (Template().from_base_image().set_workdir("/a\nRUN id"), "control character"),
        (Template().from_base_image().run_cmd("echo forbidden-word"), "no-such-words"),
    ],
)
def test_what_cannot_be_built_is_refused_by_name(template, named):
    with pytest.raises(e2b.BuildException, match=named):
        Template.build(template, "refused")
