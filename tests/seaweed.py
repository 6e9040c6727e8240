"""A real S3-compatible server, SeaweedFS, on loopback ports."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import PATIENCE, ROOT, eventually
from tests.postgres import free_port

REQUIRED = "REQUIRE_S3"  # with this variable set, a missing server fails and does not skip
MISSING = (
    "SeaweedFS is not installed: run "
    "`micromamba create --prefix build/seaweedfs --channel conda-forge seaweedfs`"
)
BUCKET = "blobs"


@contextmanager
def s3_server():
    """Gives the variables that reach it. It holds writes up until it is 15 seconds old."""
    program = shutil.which("weed", path=f"{os.environ['PATH']}:{ROOT}/build/seaweedfs/bin")
    if program is None:
        (pytest.fail if os.environ.get(REQUIRED) else pytest.skip)(MISSING)
    ports = set()
    while len(ports) < 8:
        ports.add(free_port())
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    flags = dict(zip(names, ports, strict=True))
    key, secret = "tests", f"secret{secrets.token_hex(8)}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        user = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
        user["actions"] = ["Admin", "Read", "Write", "List"]
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        flags |= {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 50,
            "volume.minFreeSpace": "10MiB",
            "dir": folder,
            "s3": "true",
            "s3.config": "users.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": folder / "s3.sock",
            "filer.localSocket": folder / "filer.sock",
        }
        command = [program, f"-logdir={folder}", "server", *(f"-{k}={v}" for k, v in flags.items())]
        with (log := folder / "log").open("wb") as output:
            process = subprocess.Popen(
                command, cwd=folder, env={"HOME": name}, stdout=output, stderr=output
            )
        endpoint = f"http://127.0.0.1:{flags['s3.port']}"
        try:
            eventually(lambda: process.poll() is not None or _takes_writes(endpoint, key, secret))
            assert process.poll() is None, log.read_text()[-2000:]
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_REGION": "us-east-1",
            }
        finally:
            process.kill()
            process.wait(PATIENCE)
            for port in ports:  # it has no flag for where these go
                for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    socket.unlink(missing_ok=True)


def _takes_writes(endpoint, key, secret):
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    bucket = S3Store(
        BUCKET,
        endpoint=endpoint,
        access_key_id=key,
        secret_access_key=secret,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    try:
        return bucket.put("ready", b"yes")
    except (BaseError, OSError):
        return None
