"""OCI images, which are untrusted.

skopeo fetches one, in a `confinement`, into a folder of plain tar files. Those are unpacked in the VM that builds
the template. Root reads only the manifest and the configuration, which are bounded JSON.
"""
