"""The certificate is replaced while real TLS connections come and go."""

import asyncio
import logging
import socket
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
import uvloop
from cryptography import x509
from starlette.responses import Response

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.server import tls, tls_reload
from hullbox.server.tls_reload import CertificateWatcher, ServedCertificate, SharedCertificate
from hullbox.web.serving.server import serving
from tests.harness.tls import NAME, Pair, TlsClient, install_as_kubernetes, link, shown_at

ENDPOINT = Endpoint(url="http://localhost:1", local_url="http://localhost:1", domain="hullbox.localhost:1")


def write_in_place(folder, pair):
    (folder / "tls.crt").write_text(pair.chain)
    (folder / "tls.key").write_text(pair.key)


def install_as_certbot(folder, pair):
    number = len(list(folder.iterdir()))
    for name, text in (("tls.crt", pair.chain), ("tls.key", pair.key)):
        (folder / f"{name}{number}").write_text(text)
        link(folder / name, f"{name}{number}")


class FrontEnd:
    """Serves TLS with the certificate in a folder, or else with its own."""

    def __init__(self, folder, *, has_files=True):
        paths = {"tls_cert_path": folder / "tls.crt", "tls_key_path": folder / "tls.key"} if has_files else {}
        certificate = tls.server_certificate(Settings(**paths), Layout(folder), ENDPOINT)
        self.served = ServedCertificate(certificate.pem)
        self.watcher = CertificateWatcher(certificate.source, certificate.pem, self.served.replace)

    def run(self, scenario):
        """Call the scenario in a thread, with the server's address and a function that has the files checked."""

        async def serve():
            loop = asyncio.get_running_loop()

            def check():
                asyncio.run_coroutine_threadsafe(self.watcher.check(), loop).result()

            with socket.create_server(("127.0.0.1", 0)) as listener:
                async with serving(Response("up"), [listener], self.served.context):
                    await asyncio.to_thread(scenario, listener.getsockname(), check)

        uvloop.run(serve())


@pytest.mark.parametrize("install", [write_in_place, install_as_certbot, install_as_kubernetes])
def test_new_connections_get_the_new_certificate_and_an_open_one_goes_on(tmp_path, install):
    def scenario(address, check):
        with TlsClient(address) as earlier:
            assert (earlier.certificate, earlier.status_of("/")) == (first.der, 200)
            install(tmp_path, second)
            check()
            assert shown_at(address) == shown_at(address, name=None) == second.der
            assert earlier.status_of("/") == 200

    first, second = Pair.new(), Pair.new()
    install(tmp_path, first)
    FrontEnd(tmp_path).run(scenario)


def test_a_certificate_with_another_type_of_key_replaces_the_old_one_too(tmp_path):
    def scenario(address, check):
        command = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={NAME} -keyout tls.key -out tls.crt"
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
        check()
        new = Pair("", (tmp_path / "tls.crt").read_text())
        assert shown_at(address, authority=new.chain) == new.der

    write_in_place(tmp_path, Pair.new())
    FrontEnd(tmp_path).run(scenario)


def test_a_key_that_comes_a_moment_after_its_certificate_is_no_error(tmp_path, caplog):
    def scenario(address, check):
        write_in_place(tmp_path, Pair(first.key, second.chain))
        check()
        assert shown_at(address) == first.der
        write_in_place(tmp_path, second)
        check()
        assert shown_at(address) == second.der

    first, second = Pair.new(), Pair.new()
    write_in_place(tmp_path, first)
    FrontEnd(tmp_path).run(scenario)
    assert [record for record in caplog.records if record.levelno > logging.INFO] == []


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("tls.key", Pair.new().key, "The key belongs to another certificate"),
        ("tls.key", "", "Both must be PEM"),
        ("tls.key", None, "tls.key: No such file or directory"),
        ("tls.crt", Pair.new().chain[:300], "Both must be PEM"),
        ("tls.crt", "é\0" * 400_000, "tls.crt is over 1 MiB"),
    ],
    ids=["mismatched", "empty", "missing", "cut short", "large"],
)
def test_a_broken_pair_keeps_the_old_one_and_is_logged_once_each_time(tmp_path, caplog, name, text, cause):
    def scenario(address, check):
        nonlocal served
        for times in (1, 2):
            (tmp_path / name).unlink() if text is None else (tmp_path / name).write_text(text)
            for _ in range(4):
                check()
            assert (shown_at(address), caplog.text.count(cause)) == (served.der, times)
            write_in_place(tmp_path, served := Pair.new())
            check()
            assert shown_at(address) == served.der

    write_in_place(tmp_path, served := Pair.new())
    FrontEnd(tmp_path).run(scenario)


def test_the_watcher_checks_by_itself(tmp_path, monkeypatch):
    async def renew():
        async with front_end.watcher.watching(), asyncio.timeout(20):
            for pair in (Pair.new(), Pair.new()):
                install_as_kubernetes(tmp_path, pair)
                while pair.chain not in front_end.served.pem:  # noqa: ASYNC110
                    await asyncio.sleep(0.001)

    monkeypatch.setattr(tls_reload, "POLL_SECONDS", 0.001)
    install_as_kubernetes(tmp_path, Pair.new())
    front_end = FrontEnd(tmp_path)
    asyncio.run(renew())


@pytest.mark.parametrize(("days", "is_renewed"), [(0, False), (700, False), (760, True), (5000, True), (-3, True)])
def test_the_servers_own_certificate_is_renewed_by_the_same_authority(tmp_path, days, is_renewed):
    front_end = FrontEnd(tmp_path, has_files=False)
    first_pem, later = front_end.served.pem, datetime.now(UTC) + timedelta(days=days)
    with time_machine.travel(later):
        asyncio.run(front_end.watcher.check())
    certificate = x509.load_pem_x509_certificate(front_end.served.pem.encode())
    assert (front_end.served.pem != first_pem) == is_renewed
    assert certificate.not_valid_before_utc < later < certificate.not_valid_after_utc - timedelta(days=90)
    certificate.verify_directly_issued_by(x509.load_pem_x509_certificate((tmp_path / "tls/ca.pem").read_bytes()))


def test_a_front_end_reads_the_latest_shared_certificate_even_if_it_is_shorter():
    with closing(SharedCertificate.create("a long text")) as shared:
        shared.write("short")
        assert SharedCertificate(shared.descriptor).read() == "short"


def test_a_certificate_that_only_openssl_can_read_is_served(tmp_path):
    def scenario(address, check):
        write_in_place(tmp_path, Pair(pair.key, pair.chain.replace(" CERTIFICATE-", " TRUSTED CERTIFICATE-")))
        check()
        assert shown_at(address) == pair.der

    pair = Pair.new()
    write_in_place(tmp_path, Pair.new())
    FrontEnd(tmp_path).run(scenario)
