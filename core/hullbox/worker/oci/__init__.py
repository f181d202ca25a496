"""Gets container images for template builds, and treats them as untrusted.

An image comes either from a registry, through `pulling`, or from the `library` of images that the operator has imported
from `archives`. Either way it ends up as a directory of plain tar files, which `image` reads. `loading` then streams
those into the VM that builds the template, and only that guest unpacks them.

Every host program that parses an image, such as skopeo or tar, runs in a `confinement`. Root reads only the manifest
and the configuration, which are JSON of a bounded size.
"""
