"""Lists the templates that every server has.

A further built-in template needs an entry in `BUILT_IN_TEMPLATES`, and a recipe for its disk in `images/recipes`.
"""

from dataclasses import dataclass, field

from hullbox.domain.sandboxes.machine import BASE_DISK, DESKTOP_DISK, INTERPRETER_DISK, MCP_GATEWAY_DISK, Size, Startup
from hullbox.domain.templates.image import ImageReference


@dataclass(frozen=True)
class BuiltInTemplate:
    """Describes a template whose disk each worker builds for itself. The disk has the template's name."""

    name: str
    size: Size
    """A sandbox has this size unless it asks for another."""
    startup: Startup = field(default_factory=Startup)
    image: str = ""
    """In a build, this repository of Docker Hub's means the template, whatever the tag."""
    image_only_in_dockerfiles: bool = False
    """If this is true, a build that is not of a whole Dockerfile pulls `image` like any other."""
    start_pattern: str = ""
    """A Dockerfile's own start command starts the template's services if it has a match of this expression.

    The template's ready command then still applies.
    """


BUILT_IN_TEMPLATES = {
    template.name: template
    for template in (
        BuiltInTemplate(BASE_DISK, Size(vcpus=2, memory_mib=512), image="e2bdev/base"),
        BuiltInTemplate(
            INTERPRETER_DISK,
            Size(vcpus=2, memory_mib=2048),
            Startup(
                start="/usr/bin/python3 /.hullbox/interpreter start",
                ready="curl -fsS http://127.0.0.1:49999/health",
                user="root",
            ),
            image="e2bdev/code-interpreter",
            image_only_in_dockerfiles=True,
            start_pattern=r"\.jupyter/start-up\.sh|systemctl (re)?start jupyter",
        ),
        BuiltInTemplate(
            MCP_GATEWAY_DISK,
            Size(vcpus=2, memory_mib=2048),
            Startup(start="exec mcp-gateway preload", ready="test -S /run/mcp-gateway/preload.sock", user="root"),
        ),
        BuiltInTemplate(DESKTOP_DISK, Size(vcpus=2, memory_mib=4096), image="e2bdev/desktop"),
    )
}


def template_for_image(image: ImageReference, *, in_dockerfile: bool) -> BuiltInTemplate | None:
    """Return the built-in template that stands for one of E2B's images, or None if the image has to be pulled."""
    for template in BUILT_IN_TEMPLATES.values():
        if image.is_on_docker_hub and image.repository == template.image:
            return template if in_dockerfile or not template.image_only_in_dockerfiles else None
    return None
