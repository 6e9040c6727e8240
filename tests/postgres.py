"""A real Postgres server in a temp folder, on a free loopback port.

`with Server() as server:` gives a running one, as does `Server.start()`. `server.stop()`,
`.start()` and `.restart()` keep its port and data, and `.close()` removes it.
"""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

REQUIRED = "REQUIRE_POSTGRES"  # with this variable set, a missing server fails and does not skip
MISSING = (
    "Postgres is not installed: run `apt-get install postgresql` or `brew install postgresql`, "
    "or put its initdb on PATH"
)


def binaries():
    """The folder that holds initdb and postgres, or None."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = shutil.which("initdb") or max(debian, key=lambda p: float(p.parts[-3]), default=None)
    return Path(found).resolve().parent if found else None


def require():
    """Skip the calling test if there is no Postgres to start."""
    import pytest

    if binaries() is None:
        (pytest.fail if os.environ.get(REQUIRED) else pytest.skip)(MISSING)


class _Start:
    """`Server.start(...)` makes a server and starts it; `server.start()` starts that one."""

    def __get__(self, server, kind):
        return server._start if server else lambda *args, **options: kind(*args, **options)._start()


class Server:
    """`settings` are the server's own, such as max_connections=20."""

    start = _Start()

    def __init__(self, tmp=None, *, fsync=False, **settings):
        self.bin = binaries()
        if self.bin is None:
            raise RuntimeError(MISSING)
        self.password = f"secret{secrets.token_hex(8)}"
        self.port = None
        self.process = None
        self._numbers = itertools.count(1)
        self.user = {}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            user = pwd.getpwnam("nobody")
            self.user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            if tmp and not all(p.stat().st_mode & 1 for p in (Path(tmp), *Path(tmp).parents)):
                tmp = None  # such as pytest's folders, which only their owner may enter
        self.dir = Path(tempfile.mkdtemp(prefix="postgres-", dir=tmp)).resolve()
        self.log = self.dir / "log"
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "on" if fsync else "off",
            "max_connections": 200,
            **settings,
        }

    def __enter__(self):
        return self._start()

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self.process.pid

    def url(self, database="postgres"):
        return f"postgresql://localworld:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres"):
        import psycopg

        return psycopg.connect(self.url(database), autocommit=True)

    def new_database(self):
        """The URL of an empty database."""
        name = f"world{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        with self.connect() as connection:
            connection.execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")

    def stop(self, *, crash=False):
        """With `crash` there is no checkpoint, and the next start recovers from the log."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait(60)
            self.process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self._start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.dir, ignore_errors=True)

    def _start(self):
        if self.process:
            return self
        try:
            if self.port is None:
                self._create()
            # Someone else may take a free port before the server does, or borrow ours for a time.
            chosen = self.port
            for _ in range(20):
                self.port = chosen or free_port()
                if self._launch():
                    return self
                time.sleep(0.1)
            raise RuntimeError(f"Postgres did not start:\n{self.log.read_text()[-2000:]}")
        except BaseException:
            self.close()
            raise

    def _create(self):
        (self.dir / "password").write_text(self.password)
        if self.user:
            for path in (self.dir, self.dir / "password"):
                os.chown(path, self.user["user"], self.user["group"])
        # The cheapest way to check a password: SCRAM costs every connection several milliseconds.
        flags = "-D data -U localworld --pwfile=password --auth=md5 -E UTF8 --locale=C --no-sync"
        if self._spawn("initdb", *flags.split()).wait():
            raise RuntimeError(f"initdb failed:\n{self.log.read_text()}")

    def _launch(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = self._spawn("postgres", "-D", "data", "-p", str(self.port), *settings)
        deadline = time.monotonic() + 60
        while self.process.poll() is None:
            if self._ready():
                return True
            if time.monotonic() > deadline:
                raise RuntimeError(f"Postgres is not ready:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.02)
        self.process = None
        return False

    def _ready(self):
        # Its own word, as pg_ctl reads it: whatever answers on the port may be someone else's.
        try:
            lines = (self.dir / "data/postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return lines[:1] == [str(self.pid)] and lines[-1].strip() in ("ready", "standby")

    def _spawn(self, program, *arguments):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [self.bin / program, *arguments],
                cwd=self.dir,
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self.user,
            )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
