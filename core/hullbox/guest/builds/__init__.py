"""Does the steps of a template's build, inside the build's VM.

The host runs each step as a command of its own, through `hullbox.agent_client.scripts.step`. `steps` is that command:
it maps a step's name to a function, and passes the JSON arguments as keywords. So the parameter names of a step's
function are part of the protocol. To add a step, write the function and list it in `steps`.

- `unpacking` extracts image layers and uploads, and `copy` puts an upload's files in their place.
- `provisioning` turns an unpacked image into a root filesystem like E2B's, for which `packages` installs programs.
- `errors` and `paths` hold the exception and the file helpers that all steps use.

These steps have the meaning that E2B's SDKs give them. Those with Docker's meaning are in `hullbox.guest.dockerfile`.
"""
