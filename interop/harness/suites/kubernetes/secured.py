"""A release with accounts, TLS with client certificates, and node ports."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ...wire import Json
from ..clusters.checks import expect
from .application import Application
from .forms import ACCOUNTS, MONITORED, NODE_PORTS, OUTSIDE_HOST, TLS
from .manifests import expect_refusal
from .release import Release

_CERTIFICATE = ("--tls-cert=/etc/sprocket/tls/tls.crt", "--tls-key=/etc/sprocket/tls/tls.key")


@contextmanager
def serving(release: Release, classpath: str, *values: Json) -> Iterator[Application]:
    """Installs it, and gives an application outside. Afterwards it checks who else is served."""
    made = release.kubernetes.certificates
    files = {"tls.crt": made.certificate, "tls.key": made.key, "ca.crt": made.authority}
    release.kubectl("create", "secret", "generic", "certificate", *(f"--from-file={k}={v}" for k, v in files.items()))
    release.apply(*values, ACCOUNTS, TLS, NODE_PORTS, MONITORED)
    release.await_rollout()
    options = [f"-D{line}" for line in ("interop.accounts=true", "tls.enable=true", *made.properties("client"))]
    with Application(release, classpath, options, outside=f"{OUTSIDE_HOST}:30876") as application:
        yield application

    context = ssl.create_default_context(cafile=made.authority)
    context.check_hostname = False
    context.load_cert_chain(made.certificate, made.key)
    for pod in release.pods().values():
        status, text = pod.http_get("/metrics", "http", tls=context)
        expect(status == 200 and "sprocket_" in text, f"{pod.name} can be scraped: {text:.200}")

    send = partial(release.lives()[-1].sprocket, "send", application.topic, "unsigned")
    expect_refusal("takes only TLS", send)
    expect_refusal("ertificate", lambda: send("--tls-unverified"))
    expect_refusal("--access-key", lambda: send("--tls-unverified", *_CERTIFICATE))
