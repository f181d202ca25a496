"""The real skopeo against Debian's registry and against hosts of the sealed network. No VM is needed."""

import asyncio
import base64
import gzip
import json
import lzma
import tarfile

import pytest

from hullbox.config.settings import load_settings
from hullbox.domain.errors import BuildError, TooLargeError
from hullbox.domain.templates.image import ImageReference
from hullbox.domain.templates.recipe import RegistryLogin
from hullbox.host import programs
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import open_confinement
from hullbox.worker.oci.library import ImportedImages
from hullbox.worker.oci.pulling import pull
from tests.harness.images import PASSWORD, USER, oci_archive, tar_of
from tests.harness.sealed import web
from tests.harness.sealed import world as places
from tests.harness.server import hullbox

LOGIN = RegistryLogin("basic", USER, PASSWORD)
LAYER = tar_of({"etc/word": b"hello"})
ARCHIVE = oci_archive(LAYER, env=["A=1"])


def contents(folder):
    with image.open_image(folder) as found:
        return found.config.env, [tarfile.open(fileobj=layer, mode="r:").getnames() for layer in found.layers]


@pytest.fixture
def pulled(world, registry, tmp_path):
    def run(reference, login=LOGIN, **more):
        ours = {"data_dir": tmp_path, "registry_allow": f"http://{registry.host}", "egress_deny": "banned.test"}
        settings = load_settings(**ours | more, egress_resolvers=places.DNS, egress_extra_roots_path=world.roots)

        async def fetch():
            async with open_confinement(settings) as confinement:
                await pull(settings, confinement, ImageReference.parse(reference), login, lambda _: asyncio.sleep(0))
                return contents(confinement.directory / image.DIRECTORY)

        try:
            return asyncio.run(fetch())
        finally:
            assert list(tmp_path.glob("images/*")) == []

    return run


@pytest.mark.parametrize("options", [["--format=v2s2"], ["--dest-compress-format=zstd", "--dest-compress"]])
def test_each_format_arrives_as_plain_tar_files_by_tag_and_by_digest(pulled, registry, tmp_path, options):
    archive = oci_archive(LAYER, tar_of({options[0]: b""}), env=["A=1"])
    reference = registry.push("formats:1", archive, *options, f"--digestfile={tmp_path}/digest")
    for name in (reference, f"{reference}@{(tmp_path / 'digest').read_text()}"):
        assert pulled(name) == ({"A": "1"}, [["etc/word"], [options[0]]])


def test_failures_name_their_cause(pulled, registry):
    reference = registry.push("plain", ARCHIVE)
    for name, options, cause in (
        (f"{registry.host}/unknown", {}, "has no such image"),
        (reference, {"login": None}, "refuses the credentials"),
        (reference, {"login": RegistryLogin("basic", USER, "wrong")}, "refuses the credentials"),
        (reference, {"registry_allow": ()}, "HULLBOX_REGISTRY_ALLOW"),
        (registry.push("arm", oci_archive(LAYER, architecture="arm64")), {}, "The image is for linux/arm64"),
        ("banned.test/any", {}, "operator has denied"),
    ):
        with pytest.raises(BuildError, match=cause):
            pulled(name, **options)
    with pytest.raises(TooLargeError, match="expands past the limit of 2 MiB"):
        pulled(registry.push("bomb", oci_archive(tar_of({"zeros": bytes(50 << 20)}))), build_max_archive_mib=2)


def test_a_pull_reaches_a_private_address_only_where_the_operator_allows_it(pulled, world, registry):
    def redirect_to(url):
        world.pages["/v2/any/"] = lambda request: web.Reply(307, {"location": url})

    for url in (
        "https://private.test/x",
        f"http://{places.PRIVATE}/x",
        f"http://{places.HOST}/x",
        "http://127.0.0.1/x",
    ):
        redirect_to(url)
        with pytest.raises(BuildError, match="HULLBOX_REGISTRY_ALLOW"):
            pulled("public.test/any")
    with pytest.raises(BuildError, match="private address"):
        pulled("private.test/any")
    assert world.reached() == {places.PUBLIC}
    redirect_to("https://private.test/missing")
    with pytest.raises(BuildError, match="404"):
        pulled("public.test/any", registry_allow="private.test")
    assert world.reached() == {places.PUBLIC, places.PRIVATE}


def test_a_mirror_comes_first_and_gets_only_the_operator_s_login(pulled, world, registry):
    registry.push("hub/library/python:3", ARCHIVE)
    own = {"registry_auth_path": registry.docker_config(), "login": RegistryLogin("basic", "someone", "else")}
    assert pulled("python:3", registry_mirrors=f"docker.io={registry.host}/hub", **own)[0] == {"A": "1"}
    assert pulled("a.test/x:3", image_rewrites=f"a.test/x={registry.host}/hub/library/python", **own)[0] == {"A": "1"}
    assert world.reached() == set()
    world.pages["/v2/"] = lambda request: web.Reply(401, {"www-authenticate": 'Basic realm="x"'})
    assert pulled(registry.push("plain", ARCHIVE), registry_mirrors=f"{registry.host}=public.test")[0] == {"A": "1"}
    secret = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    assert (bool(world.requests), secret in str([request.headers for request in world.requests])) == (True, False)


def test_an_aws_key_is_exchanged_for_a_login(pulled, world, registry):
    token = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    world.names["api.ecr.eu-west-1.amazonaws.com"] = places.PUBLIC
    world.pages["/"] = json.dumps({"authorizationData": [{"authorizationToken": token}]}).encode()
    assert pulled(registry.push("plain", ARCHIVE), RegistryLogin("ecr", "AKID", "se/cret", "eu-west-1"))[0] == {
        "A": "1"
    }
    headers = str(world.requests[0].headers)
    assert all(part in headers for part in ("AWS4-HMAC-SHA256 Credential=AKID/", "/eu-west-1/ecr/aws4_request"))


def test_the_tool_runs_without_root_and_without_a_network(tmp_path):
    async def look():
        async with open_confinement(load_settings(data_dir=tmp_path)) as confinement:
            await confinement.run("sh", "-c", "id -u >seen; ip route show default >>seen; ls /root 2>>seen; true")
            return (confinement.directory / "seen").read_text().splitlines()

    uid, *rest = asyncio.run(look())
    assert (int(uid) > 2**30, rest) == (True, ["ls: cannot open directory '/root': Permission denied"])


def test_every_kind_of_archive_is_imported(tmp_path):
    def images(*arguments):
        return hullbox("images", *arguments, data_dir=tmp_path / "data")

    (tmp_path / "oci").write_bytes(ARCHIVE)
    programs.run(
        "skopeo", "--insecure-policy", "copy", f"oci-archive:{tmp_path}/oci", f"docker-archive:{tmp_path}/docker"
    )
    (tmp_path / "docker gz").write_bytes(gzip.compress((tmp_path / "docker").read_bytes()))
    (tmp_path / "root").write_bytes(lzma.compress(LAYER))
    library = ImportedImages(load_settings(data_dir=tmp_path / "data"))
    for name, env in (("oci", {"A": "1"}), ("docker gz", {"A": "1"}), ("root", {})):
        assert (done := images("import", tmp_path / name, "--as", "same:1")).returncode == 0, done.stderr
        assert contents(library.directory_of(ImageReference.parse("same:1"))) == (env, [["etc/word"]])
    for content, cause in (
        (b"text", "not a whole tar file"),
        (ARCHIVE[:700], "not a whole"),
        (tar_of({"a": b""}), "neither"),
    ):
        (tmp_path / "wrong").write_bytes(content)
        assert cause in images("import", tmp_path / "wrong", "--as", "same:1").stderr
    assert [one["reference"] for one in json.loads(images("list", "--json").stdout)] == ["docker.io/library/same:1"]
    assert (images("rm", "same:1").returncode, list(tmp_path.glob("data/images/*"))) == (0, [])
