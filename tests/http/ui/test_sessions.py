"""Signing out ends a session for every copy of its cookie, wherever the World is kept."""

import re

import httpx
import pytest

from tests.harness import PATIENCE, eventually

APP = """
import localworld as lw

runners = lw.Runners()
"""
TOKEN = "a-token-for-tests"
SITE = {"host": "world.example", "origin": "http://world.example"}  # as behind a proxy


def launch(project, *where):
    server = project.launch("--workers", 0, "--listen", "127.0.0.1:0", "--token", TOKEN, *where)
    eventually(lambda: "serving" in server.log)
    return server


def ask(server, method, path, cookie="", **options):
    url = server.await_url().replace("/v1/workflow", path)
    headers = SITE | ({"cookie": cookie} if cookie else {})
    return httpx.request(method, url, headers=headers, trust_env=False, timeout=PATIENCE, **options)


def sign_in(server):
    return re.sub(
        ";.*", "", ask(server, "POST", "/sign-in", data={"token": TOKEN}).headers["set-cookie"]
    )


def opens(server, *cookies):
    return [ask(server, "GET", "/", cookie).status_code == 200 for cookie in cookies]


@pytest.mark.parametrize("where", [(), ("--store", "sqlite:///world.db")])
def test_a_sign_out_outlasts_a_crash_and_a_clear(project, where):
    server = launch(project, *where)
    left, stayed = sign_in(server), sign_in(server)
    assert opens(server, left, stayed) == [True, True]
    assert ask(server, "POST", "/sign-out", left).status_code == 303
    assert opens(server, left, stayed) == [False, True]
    server.kill()
    server = launch(project, *where)
    assert opens(server, left, stayed) == [False, True]
    server.stop()
    assert project.cli("verify", *where).returncode == 0
    assert project.cli("clear", "--yes", *where).returncode == 0
    server = launch(project, *where)
    assert opens(server, sign_in(server), left) == [True, False]


def test_a_sign_out_holds_on_every_host(project, postgres_url):
    a, b = (launch(project, "--store", postgres_url) for _ in range(2))
    first, second, third = sign_in(a), sign_in(b), sign_in(a)
    assert opens(a, first, second, third) == opens(b, first, second, third) == [True] * 3
    ask(a, "POST", "/sign-out", first)
    assert opens(b, first) == [False]
    ask(b, "POST", "/sign-out", second)
    assert opens(a, first, second, third) == opens(b, first, second, third) == [False, False, True]
