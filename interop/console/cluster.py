"""Several servers: readiness, and the cluster page."""

from playwright.sync_api import expect

from harness.network import free_port

from .fixture import Fixture, equal, eventually, scenario


@scenario
def broker_is_ready_only_while_a_name_server_knows_it(f: Fixture) -> None:
    port = free_port()
    broker = f.broker(namesrvAddr=f"127.0.0.1:{port}")
    equal(broker.request("/healthz"), (200, "ok\n"))
    status, reason = broker.request("/readyz")
    equal((status, "not registered" in reason), (503, True))
    page = f.browser(broker)
    page.goto("/cluster")
    expect(page.locator("#name-servers")).to_contain_text("Not registered")

    name_server = f.name_server(port)
    eventually(lambda: broker.request("/readyz"), (200, "ok\n"))
    f.broker(brokerName="other", namesrvAddr=f"127.0.0.1:{port}")
    expect(page.locator("#brokers tbody tr")).to_contain_text(["this one", "other"])
    name_server.stop()
    eventually(lambda: broker.request("/readyz")[0], 503)
    equal(broker.request("/healthz")[0], 200)
