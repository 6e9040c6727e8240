"""examples/shop.py, as two servers and a customer."""

import json
import re
import sys

import httpx
import pytest

from tests.harness import PATIENCE, ROOT, eventually

ENV = {"PYTHONPATH": str(ROOT / "examples")}


@pytest.fixture
def shop(project):
    """A client of the web server, and a function that starts the World behind it."""
    web = project.spawn(sys.executable, "-m", "uvicorn", "shop:api", "--port=0", env=ENV)

    def address():
        assert web.running, web.log
        return re.search(r"running on (http://\S+)", web.log)

    url = eventually(address)[1]

    def serve():
        return project.serve(f"--base-url={url}/v1/workflow", app="shop:runners", env=ENV)

    with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
        yield http, serve


def test_an_order_is_paid_by_webhook_and_watched_across_a_kill(shop):
    http, serve = shop
    order = {"item": "teapot", "count": 2}
    server = serve()
    assert [http.put("/orders/7", json=order).status_code for _ in range(2)] == [202, 202]
    assert http.put("/orders/7", json={"item": "cup"}).status_code == 409
    assert http.get("/orders/8/progress").status_code == 404

    with http.stream("GET", "/orders/7/progress") as response:
        progress = map(json.loads, response.iter_lines())
        pay_url = next(progress)["pay_url"]
        assert pay_url.startswith(str(http.base_url))
        assert http.post(pay_url, content=b"not JSON").status_code == 202
        assert next(progress) == {"stage": "payment declined"}

        server.kill()
        serve()
        assert http.post(pay_url, json={"paid": True}).status_code == 202
        # The step that was announcing at the kill may run again.
        assert [line for line in progress if line["stage"] != "payment declined"] == [
            {"stage": "engraving", "done": 1, "of": 2},
            {"stage": "engraving", "done": 2, "of": 2},
            {"stage": "shipped"},
        ]
    finished = http.get("/orders/7").json()
    assert (finished["status"], len(set(finished["serials"]))) == ("completed", 2)
    assert http.post(pay_url, json={"paid": True}).status_code == 404

    http.put("/orders/9", json=order)
    with http.stream("GET", "/orders/9/progress") as response:
        progress = map(json.loads, response.iter_lines())
        assert next(progress)["stage"] == "awaiting payment"
        http.delete("/orders/9")
        assert list(progress) == [{"stage": "called off"}]
