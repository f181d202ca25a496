"""Runs SeaweedFS and Kubernetes' API server.

Start them in a network namespace of the tests' own, since their ports are fixed.
"""

import json
import os
import secrets
import subprocess
from datetime import timedelta

import obstore
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from obstore.store import S3Store

from hullbox.host import certificates
from tests.harness.waiting import PATIENCE_SECONDS, wait_until

DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]


def _launch(folder, *command, **variables):
    with (folder / f"{command[0]}.log").open("a") as log:
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)} | variables
        return subprocess.Popen([*DIES_WITH_US, *command], cwd=folder, env=environment, stdout=log, stderr=log)


def _end(process):
    process.kill()
    process.wait()


class S3Server:
    PORT, BUCKET = 8333, "hullbox"

    def __init__(self, folder):
        folder.mkdir()
        self.credentials = {"AWS_ACCESS_KEY_ID": "hullbox", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        # SeaweedFS names sockets in /tmp after its ports, so those must differ even between network namespaces.
        offset = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        # Do not add -master.raftHashicorp: with it, SeaweedFS 4.18 often keeps a core busy sending empty messages.
        options = f"""
            -s3 -dir=. -ip=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -volume.max=100
            -master.volumeSizeLimitMB=1024 -master.electionTimeout=1s -volume.minFreeSpace=1GiB
            -master.port={9333 + offset} -volume.port={8080 + offset} -filer.port={8888 + offset}
            -s3.port.grpc={18333 + offset}
            -filer.localSocket={folder}/filer.sock -s3.localSocket={folder}/s3.sock
        """
        self._process = _launch(folder, "weed", "server", *options.split(), **self.credentials)
        self.url = f"http://127.0.0.1:{self.PORT}"
        self._store = S3Store(
            self.BUCKET,
            endpoint=self.url,
            access_key_id="hullbox",
            secret_access_key=self.credentials["AWS_SECRET_ACCESS_KEY"],
            client_options={"allow_http": True},
        )
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(self.credentials.values())]
        make = ["curl", "-fs", "--noproxy", "*", "-X", "PUT", *signed, f"{self.url}/{self.BUCKET}"]
        wait_until(lambda: subprocess.run(make, capture_output=True).returncode == 0, "the bucket is made")

    def objects(self, folder):
        """Their sizes, by key."""
        listed = (found for batch in obstore.list(self._store) for found in batch)
        return {found["path"]: found["size"] for found in listed if f"/{folder}/" in found["path"]}

    def get(self, key):
        return bytes(obstore.get(self._store, key).bytes())

    def put(self, key, content):
        obstore.put(self._store, key, content)

    def close(self):
        _end(self._process)


class Kubernetes:
    PORT = 6443

    def __init__(self, folder, address):
        folder.mkdir()
        authority, token = certificates.new_authority(None), secrets.token_hex(16)
        self.roots = certificates.certificate_of(authority)
        signer = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        server = {"server": f"https://{address}:{self.PORT}", "certificate-authority": str(folder / "ca.pem")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        for name, content in {
            "ca.pem": self.roots,
            "tls.pem": certificates.issue_for(authority, [address, "10.96.0.1"], timedelta(days=3)),
            "signer.pem": signer.decode(),
            "tokens": f"{token},admin,admin,system:masters\n",
            "config": json.dumps(config),
        }.items():
            (folder / name).write_text(content)
        self._variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "config")}
        options = f"""
            --etcd-servers=http://127.0.0.1:2379 --advertise-address={address} --service-cluster-ip-range=10.96.0.0/16
            --tls-cert-file=tls.pem --tls-private-key-file=tls.pem --token-auth-file=tokens --authorization-mode=RBAC
            --service-account-key-file=signer.pem --service-account-signing-key-file=signer.pem
            --service-account-issuer=https://kubernetes.test --allow-privileged
        """
        self._processes = [
            _launch(folder, "etcd", "--data-dir=etcd"),
            _launch(folder, "kube-apiserver", *options.split()),
        ]

    def await_ready(self):
        def is_ready():
            assert [process.poll() for process in self._processes] == [None, None]
            return self.run("kubectl", "get", "--raw", "/readyz", check=False).returncode == 0

        wait_until(is_ready, "Kubernetes is up")

    def run(self, *command, given=None, check=True):
        done = subprocess.run(
            command, env=self._variables, input=given, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert not (check and done.returncode), done.stderr
        return done

    def get(self, kind, name):
        return json.loads(self.run("kubectl", "get", kind, name, "--output=json").stdout)

    def create(self, *objects):
        self.run("kubectl", "create", "--filename=-", given="\n".join(map(json.dumps, objects)))

    def close(self):
        for process in self._processes:
            _end(process)
