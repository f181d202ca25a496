from e2b.api.client.models import Template

from support import building
from support.target import own_name
from support.wire import api, body


def test_templates_and_their_builds_are_listed_and_deleted(sdk):
    built, doomed = building.shared(), own_name()
    pages, listed = sdk.Template.list(limit=1), []
    while pages.has_next:
        listed += sdk.call(pages.next_items)
    assert built.info.template_id in [template.template_id for template in listed]
    assert sdk.call(sdk.Template.get_info, built.info.template_id).template_id == built.info.template_id
    builds = sdk.call(sdk.Template.list_builds(built.info.template_id).next_items)
    assert [build.build_id for build in builds if "default" in build.tags] == [built.info.build_id]
    started = sdk.call(sdk.Template.build_in_background, building.recipe("sleep 1000"), doomed, **building.SMALL)
    assert [sdk.call(sdk.Template.delete, started.template_id) for _ in range(2)] == [True, False]


def test_the_default_templates_have_the_shape_that_the_client_parses():
    templates = [Template.from_dict(row) for row in body(api.get("/default-templates"))]
    ids = [template.template_id for template in templates]
    assert ids == sorted(ids)
    (base,) = [template for template in templates if "base" in template.aliases]
    assert (base.is_default, base.public, base.build_status) == (True, True, "ready")
