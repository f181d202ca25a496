"""Gives each route that changes something its action in the action log, or the reason why it has none.

A test fails for a route that is in neither table. `rules` explains the entries. Name a field here only if it can never
hold a secret: that rules out values, variables, metadata, headers, commands, URLs and the steps of a build.
"""

from hullbox.domain.actions import OMITTED_REFUSALS, OTHER_REQUEST
from hullbox.web.actions.rules import Rule, Target


def _body(*fields: str) -> tuple[str, ...]:
    return tuple(f"body.{field}" for field in fields)


def _noted(kind: str, *parameters: str, in_reply: str = "reply.id") -> Target:
    """Describe a target that the engine notes when it finds it, and that these parameters of a path may name."""
    in_path = [f"path.{parameter}" for parameter in parameters]
    return Target([f"noted.{kind}.id", in_reply, *in_path], ["reply.name", f"noted.{kind}.name", *in_path])


_NEW_SANDBOX = Target(["noted.new_sandbox.id", "reply.id", "reply.sandboxID"], ["noted.new_sandbox.name", "reply.name"])
_SANDBOX = _noted("sandbox", "id")
_CHECKPOINT = _noted("checkpoint", "checkpoint")
_TEMPLATE = _noted("template", "template", "reference", "id", in_reply="reply.templateID")
_NEW_SNAPSHOT = _noted("template", in_reply="reply.snapshotID")
_CREDENTIAL = _noted("credential", "credential", "id")
_NEW_SECRET = Target(["reply.secretID"], ["reply.name"])
_TEAM = _noted("team", "team")
_KEY = Target(["reply.id", "path.key_id"], ["reply.name"])
_VOLUME = Target(["reply.volumeID", "path.id"], ["reply.name", "noted.volume.name"])
_WEBHOOK = Target(["reply.id", "path.webhook"], ["reply.name"])
_SERVICE = Target(["reply.name", "path.name"])
_UPLOAD = Target(["path.sha256", "path.hash"])
_POOL = Target(["reply.template_id", "path.template"], ["reply.template_name"])

_CREATE = Rule("sandbox.create", _NEW_SANDBOX, ["noted.new_sandbox.settings.*"])
_TIMEOUT = "timeout_seconds=body.timeout"
_SIZE = _body("vcpus", "memory_mib")
_CONNECT = (_TIMEOUT, "body.memory", *_SIZE)
_SETTINGS = _body("name", "timeout_seconds", "idle_suspend_seconds", "disk_mib", "timeline.*", "auto_checkpoints.*")
_OF_SANDBOX = ("sandbox_id=noted.sandbox.id",)
_RENAMING = (*_OF_SANDBOX, "body.name")
_FROM_CHECKPOINT = ("checkpoint_id=noted.checkpoint.id",)
_FORK_IDS = ("sandbox_ids=reply.sandboxes.*.id", "sandbox_ids=reply.*.sandbox.sandboxID")
_FORKS = ("body.count", *_FROM_CHECKPOINT, *_FORK_IDS)
_SNAPSHOT = Rule("snapshot.create", _NEW_SNAPSHOT, [*_OF_SANDBOX, "noted.template.tag", "body.memory"])
_NETWORK = Rule("sandbox.set_network", _SANDBOX, ["noted.network.*"])
_BUILD = ("build_id=path.build", "build_id=reply.id", "build_id=reply.buildID", "body.tags", *_SIZE)
_BINDING = ("fields", "reply.scope", "reply.sandbox_id", *_body("hosts", "methods", "websocket", "format"))
_QUOTA = _body("quota.*", "timeline.*", "private_ports")
_RIGHTS = ("reply.team", *_body("name", "expires_at", "admin", "role", "templates", "own_sandboxes"))
_ADDRESS = _body("address", "port", "protocol", "teams")
_HOOK = ("fields", "body.enabled", "reply.events")
_PRUNING = _body("kinds", "unused_seconds", "dry_run")

RULES: dict[str, Rule] = {
    # The native API
    "POST /v1/sandboxes": _CREATE,
    "PATCH /v1/sandboxes/{id}": Rule("sandbox.update", _SANDBOX, ["fields", *_SETTINGS]),
    "DELETE /v1/sandboxes/{id}": Rule("sandbox.delete", _SANDBOX),
    "POST /v1/sandboxes/{id}/pause": Rule("sandbox.pause", _SANDBOX),
    "POST /v1/sandboxes/{id}/suspend": Rule("sandbox.suspend", _SANDBOX, ["body.memory"]),
    "POST /v1/sandboxes/{id}/wake": Rule("sandbox.wake", _SANDBOX, ["body.memory", *_SIZE]),
    "POST /v1/sandboxes/{id}/fork": Rule("sandbox.fork", _SANDBOX, _FORKS),
    "POST /v1/sandboxes/{id}/rollback": Rule("sandbox.roll_back", _SANDBOX, _FROM_CHECKPOINT),
    "PUT /v1/sandboxes/{id}/network": _NETWORK,
    "POST /v1/sandboxes/{id}/ports/{port}/link": Rule("sandbox.link_port", _SANDBOX, ["path.port"]),
    "POST /v1/sandboxes/{id}/snapshots": _SNAPSHOT,
    "POST /v1/sandboxes/{id}/checkpoints": Rule("checkpoint.create", _CHECKPOINT, _OF_SANDBOX),
    "PATCH /v1/sandboxes/{id}/checkpoints/{checkpoint}": Rule("checkpoint.update", _CHECKPOINT, _RENAMING),
    "DELETE /v1/sandboxes/{id}/checkpoints/{checkpoint}": Rule("checkpoint.delete", _CHECKPOINT, _OF_SANDBOX),
    "POST /v1/templates/{template}/builds": Rule("template.build", _TEMPLATE, _BUILD),
    "DELETE /v1/templates/{template}": Rule("template.delete", _TEMPLATE),
    "PUT /v1/uploads/{sha256}": Rule("upload.create", _UPLOAD),
    "POST /v1/credentials": Rule("credential.create", _CREDENTIAL, _BINDING),
    "PATCH /v1/credentials/{credential}": Rule("credential.update", _CREDENTIAL, _BINDING),
    "DELETE /v1/credentials/{credential}": Rule("credential.delete", _CREDENTIAL),
    "POST /v1/credentials/rotate-key": Rule("encryption_key.rotate"),
    "POST /v1/identity/rotate-key": Rule("signing_key.rotate", Target(["reply.key_id"]), ["body.revoke"]),
    "POST /v1/services": Rule("service.create", _SERVICE, _ADDRESS),
    "PATCH /v1/services/{name}": Rule("service.update", _SERVICE, _ADDRESS),
    "DELETE /v1/services/{name}": Rule("service.delete", _SERVICE),
    "PUT /v1/services/{name}/teams/{team}": Rule("service.grant", _SERVICE, ["path.team"]),
    "DELETE /v1/services/{name}/teams/{team}": Rule("service.revoke", _SERVICE, ["path.team"]),
    "POST /v1/teams": Rule("team.create", _TEAM, _QUOTA),
    "PATCH /v1/teams/{team}": Rule("team.update", _TEAM, _QUOTA),
    "DELETE /v1/teams/{team}": Rule("team.delete", _TEAM),
    "POST /v1/keys": Rule("key.create", _KEY, [*_RIGHTS, "reply.admin", "reply.role"]),
    "PATCH /v1/keys/{key_id}": Rule("key.update", _KEY, ["fields", *_RIGHTS]),
    "DELETE /v1/keys/{key_id}": Rule("key.revoke", _KEY, ["reply.team"]),
    "PUT /v1/pools/{template}": Rule("pool.resize", _POOL, ["body.min_size", *_SIZE]),
    "POST /v1/drain": Rule("server.drain", details=["body.hold_seconds", "reply.suspended"]),
    "POST /v1/storage/prune": Rule("storage.prune", details=[*_PRUNING, "items=reply.items.*.name"]),
    # E2B's API
    "POST /sandboxes": _CREATE,
    "POST /v2/sandboxes": _CREATE,
    "DELETE /sandboxes/{id}": Rule("sandbox.delete", _SANDBOX),
    "POST /sandboxes/{id}/timeout": Rule("sandbox.update", _SANDBOX, [_TIMEOUT]),
    "POST /sandboxes/{id}/refreshes": Rule("sandbox.update", _SANDBOX, ["timeout_seconds=body.duration"]),
    "PUT /sandboxes/{id}/paused-retention": Rule("sandbox.update", _SANDBOX, ["retention_seconds=body.seconds"]),
    "POST /sandboxes/{id}/connect": Rule("sandbox.connect", _SANDBOX, _CONNECT),
    "POST /v2/sandboxes/{id}/connect": Rule("sandbox.connect", _SANDBOX, _CONNECT),
    "POST /sandboxes/{id}/resume": Rule("sandbox.wake", _SANDBOX, _CONNECT),
    "POST /sandboxes/{id}/pause": Rule("sandbox.suspend", _SANDBOX, ["body.memory"]),
    "POST /sandboxes/{id}/fork": Rule("sandbox.fork", _SANDBOX, _FORKS),
    "POST /sandboxes/{id}/snapshots": _SNAPSHOT,
    "PUT /sandboxes/{id}/network": _NETWORK,
    "POST /secrets": Rule("credential.create", _NEW_SECRET, ["fields"]),
    "POST /secrets/{id}": Rule("credential.update", _CREDENTIAL, ["fields"]),
    "DELETE /secrets/{id}": Rule("credential.delete", _CREDENTIAL),
    "POST /events/webhooks": Rule("webhook.create", _WEBHOOK, _HOOK),
    "PATCH /events/webhooks/{webhook}": Rule("webhook.update", _WEBHOOK, _HOOK),
    "DELETE /events/webhooks/{webhook}": Rule("webhook.delete", _WEBHOOK),
    "POST /volumes": Rule("volume.create", _VOLUME),
    "DELETE /volumes/{id}": Rule("volume.delete", _VOLUME),
    "POST /v3/templates": Rule("template.request_build", _TEMPLATE, _BUILD),
    "POST /v2/templates": Rule("template.request_build", _TEMPLATE, _BUILD),
    "POST /v2/templates/{id}/builds/{build}": Rule("template.build", _TEMPLATE, _BUILD),
    "PUT /templates/{id}/files/{hash}": Rule("upload.create", _UPLOAD, ["template_id=path.id"]),
    "POST /templates/tags": Rule("template.tag", _TEMPLATE, _BUILD),
    "DELETE /templates/tags": Rule("template.untag", _TEMPLATE, ["body.tags"]),
    "PATCH /templates/{reference}": Rule("template.update", _TEMPLATE, ["body.public"]),
    "PATCH /v2/templates/{reference}": Rule("template.update", _TEMPLATE, ["body.public"]),
    "DELETE /templates/{reference}": Rule("template.delete", _TEMPLATE),
}

_IN_TIMELINE = "What happens inside a sandbox is in its timeline."
_VOLUME_CONTENT = "A volume's files are data, which guests also write. The request has a volume's token, and no key."
_ALWAYS_REFUSED = "The server does not support this route, so it changes nothing."

EXEMPTIONS: dict[str, str] = {
    "POST /v1/sandboxes/{id}/commands": _IN_TIMELINE,
    "POST /v1/sandboxes/{id}/commands/{command_id}/input": _IN_TIMELINE,
    "POST /v1/sandboxes/{id}/commands/{command_id}/signal": _IN_TIMELINE,
    "POST /v1/sandboxes/{id}/commands/{command_id}/resize": _IN_TIMELINE,
    "PUT /v1/sandboxes/{id}/files": _IN_TIMELINE,
    "DELETE /v1/sandboxes/{id}/files": _IN_TIMELINE,
    "PUT /v1/sandboxes/{id}/archive": _IN_TIMELINE,
    "POST /v1/backups/{backup_id}/snapshots": "It is one step of a backup, and the list of backups records that.",
    "POST /v1/mcp": "Each tool sends requests of its own to the other routes, and those are recorded.",
    "PATCH /volumecontent/{id}/path": _VOLUME_CONTENT,
    "DELETE /volumecontent/{id}/path": _VOLUME_CONTENT,
    "POST /volumecontent/{id}/dir": _VOLUME_CONTENT,
    "PUT /volumecontent/{id}/file": _VOLUME_CONTENT,
    "POST /templates": _ALWAYS_REFUSED,
    "POST /templates/{id}": _ALWAYS_REFUSED,
}

OTHER_ROUTE = Rule(OTHER_REQUEST, Target(["noted.sandbox.id", "path.id"]))
"""This applies when any other route refuses a caller."""
ACTIONS = frozenset({OTHER_REQUEST, OMITTED_REFUSALS, *(rule.action for rule in RULES.values())})
