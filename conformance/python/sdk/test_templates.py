import uuid

import e2b
import pytest

from support import building
from support.target import own_name, wait_for
from support.wire import api


def test_a_sandbox_has_what_every_kind_of_step_made(sdk):
    built = building.shared()
    with sdk.create(template=built.name) as sbx:
        facts = "id -un; pwd; cat last /tmp/who /tmp/override; stat -c '%U %a' . /opt/tools/one.sh; readlink files/link"
        assert sbx.commands.run(facts).stdout.splitlines() == [
            *("builder", "/srv/app", "hello root from /srv/app", "user", "root", "builder 755", "root 755"),
            "/etc/hostname",
        ]
        for name in (*building.ODD_NAMES, "inner/deep"):
            assert sbx.files.read(f"/srv/app/files/{name}") == name
        assert sbx.files.get_info("/srv/app/files/inner/deep").owner == "builder"
        assert sbx.commands.run("cat /dev/shm/up; pgrep -cxf 'sleep 100000'").stdout == "hello root\n1\n"
        info = sbx.get_info()
        assert (info.template_id, info.cpu_count, info.memory_mb) == (built.info.template_id, 2, 512)
    assert any("hello root from /srv/app" in line for line in built.lines)


def test_tags_are_assigned_listed_and_removed(sdk):
    built = building.shared()
    assigned = sdk.call(sdk.Template.assign_tags, built.name, ["v1.0", "stable"])
    assert (assigned.build_id, sorted(assigned.tags)) == (built.info.build_id, ["stable", "v1.0"])
    sdk.call(sdk.Template.remove_tags, built.name, "stable")
    tags = sdk.call(sdk.Template.get_tags, built.info.template_id)
    assert {tag.tag: tag.build_id for tag in tags} == dict.fromkeys(("default", "v1.0"), built.info.build_id)
    names = (built.name, f"{built.name}:v1.0", f"{built.name}:stable", own_name())
    assert [sdk.call(sdk.Template.exists, name) for name in names] == [True, True, False, False]
    with pytest.raises(e2b.TemplateException):
        sdk.call(sdk.Template.remove_tags, built.name, "default")
    with pytest.raises(e2b.SandboxException):
        sdk.create(template=f"{built.name}:stable")


def test_a_sandbox_is_created_from_a_build_by_its_id(sdk):
    built = building.shared()
    with sdk.create(template=f"{built.name}:{built.info.build_id}") as sbx:
        assert sbx.files.exists("/srv/app/last")
    with pytest.raises(e2b.SandboxException, match=r"404: tag '.*' does not exist for template"):
        sdk.create(template=f"{built.name}:{uuid.uuid4()}")


def test_a_running_build_has_its_tags_and_cannot_be_used_yet(sdk):
    name, endless = own_name(), e2b.Template().from_base_image().run_cmd("sleep infinity")
    started = sdk.call(sdk.Template.build_in_background, endless, f"{name}:v1", **building.SMALL)
    try:
        tags = sdk.call(sdk.Template.get_tags, started.template_id)
        assert {tag.tag: tag.build_id for tag in tags} == {"v1": started.build_id}
        assert sdk.call(sdk.Template.exists, name) is True
        with pytest.raises(e2b.SandboxException, match=r"404: tag '.*' does not exist for template"):
            sdk.create(template=f"{name}:{started.build_id}")
    finally:
        api.delete(f"/templates/{started.template_id}")


def test_a_failing_step_is_reported_and_the_last_good_build_stays(sdk):
    name, template = building.shared().name, e2b.Template().from_base_image().set_envs({"A": "1"})
    failing = template.run_cmd("echo the cause >&2; exit 7")
    started = sdk.call(sdk.Template.build_in_background, failing, name, **building.SMALL)

    def ended():
        status = sdk.call(sdk.Template.get_build_status, started)
        return status if status.status not in ("waiting", "building") else None

    status = wait_for(ended, "the build's end")
    assert (status.status, status.reason.step) == ("error", "2")
    assert "exit status 7" in status.reason.message
    assert any("the cause" in entry.message for entry in status.log_entries)
    with sdk.create(template=name) as sbx:
        assert sbx.files.exists("/srv/app/last")


def test_an_unknown_user_fails_the_build(sdk):
    template = e2b.Template().from_base_image().run_cmd("whoami", user="root123")
    words = "failed to run command 'whoami': command failed: unauthenticated: invalid username: 'root123'"
    with pytest.raises(e2b.BuildException, match=words):
        sdk.call(sdk.Template.build, template, own_name(), **building.SMALL)
