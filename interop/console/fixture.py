"""What a scenario is given: servers and a browser, which end with it."""

import gzip
import os
import re
import shutil
import signal
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from playwright.sync_api import Browser, HttpCredentials, Page, expect, sync_playwright

from .client import Client

_SPROCKET = os.environ["SPROCKET"]
_PATIENCE = 60
_T = TypeVar("_T")


class Server:
    """A `sprocket` process that has printed its ready line. Its settings go through the environment."""

    def __init__(self, arguments: list[str], settings: Mapping[str, object]) -> None:
        env = os.environ | {f"SPROCKET_{key}": str(value) for key, value in settings.items()}
        self._process = subprocess.Popen([_SPROCKET, *arguments], env=env, stdout=subprocess.PIPE, text=True)
        self.tls: ssl.SSLContext | None = None
        """With this, requests go over HTTPS."""
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        assert line.startswith("sprocket is ready: "), f"it printed {line!r}"
        self.addresses: dict[str, str] = dict(re.findall(r"[:,] ([a-z ]+) ([^\s,]+)", line))

    @property
    def url(self) -> str:
        return self.addresses.get("console") or self.addresses["monitoring"]

    def stop(self) -> None:
        self._process.terminate()
        self.thaw()
        self._process.wait()

    def freeze(self) -> None:
        """Returns once every thread has stopped."""
        self.signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def client(self) -> Client:
        return Client(int(self.addresses["broker"].rpartition(":")[2]))

    def request(self, path: str, form: str | None = None, **headers: str) -> tuple[int, str]:
        """The status and text of the answer to a GET, or with a form to a POST."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        url = f"{'https' if self.tls else 'http'}://{self.url.partition('://')[2]}{path}"
        posted = None if form is None else f"{form}&once={time.time_ns() // 10**6}-{time.time_ns()}".encode()
        request = urllib.request.Request(url, posted, named)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        )
        try:
            with opener.open(request, timeout=_PATIENCE) as reply:
                body = gzip.decompress(reply.read()) if reply.headers["Content-Encoding"] == "gzip" else reply.read()
                return reply.status, body.decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def run(self, *arguments: str, lines: str = "") -> list[str]:
        """What one of the command line's clients prints."""
        command = [_SPROCKET, *arguments, "--namesrv", self.addresses["name server"]]
        done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, timeout=_PATIENCE, check=True)
        return done.stdout.splitlines()

    def consume(self, topic: str, group: str, count: int) -> list[str]:
        return self.run("consume", topic, "--group", group, "--from", "first", "--count", str(count))


class Fixture:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._stores = 0
        self._chromium: Browser | None = None

    def serve(self, *topics: str, **settings: object) -> Server:
        options = ["--port", "0", "--broker-port", "0", *(f"--topic={topic}" for topic in topics)]
        return self._start(["serve", *options], settings)

    def name_server(self, port: int, **settings: object) -> Server:
        return self._start(["namesrv"], {"listenPort": port, "bindAddress": "127.0.0.1", **settings})

    def broker(self, **settings: object) -> Server:
        return self._start(["broker"], {"listenPort": 0, "bindAddress": "127.0.0.1", "brokerName": "b", **settings})

    def browser(self, server: Server, login: HttpCredentials | None = None) -> Page:
        self._chromium = self._chromium or launch_chromium(self._cleanup)
        return open_page(self._chromium, self._cleanup, server.url, login)

    def _start(self, arguments: list[str], settings: Mapping[str, object]) -> Server:
        self._stores += 1
        store = {} if arguments == ["namesrv"] else {"storePathRootDir": Path.home() / f"store-{self._stores}"}
        server = Server(arguments, {**store, **settings})
        self._cleanup.callback(server.stop)
        return server


def launch_chromium(cleanup: ExitStack) -> Browser:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on the PATH; install it"
    browser = cleanup.enter_context(sync_playwright()).chromium.launch(executable_path=chromium)
    cleanup.callback(browser.close)
    return browser


def open_page(browser: Browser, cleanup: ExitStack, url: str, login: HttpCredentials | None = None) -> Page:
    """A page that fails the scenario if a script fails, or anything is blocked or fetched from elsewhere."""
    # Far from UTC, so that a time in the wrong zone shows.
    page = browser.new_page(base_url=url, timezone_id="Asia/Shanghai", http_credentials=login)
    cleanup.callback(page.close)
    page.set_default_timeout(_PATIENCE * 1000)
    expect.set_options(timeout=_PATIENCE * 1000)
    faults: list[str] = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda said: faults.extend([said.text] if "Security Policy" in said.text else []))
    page.on("request", lambda asked: faults.extend([] if "//127.0.0.1:" in asked.url else [asked.url]))
    cleanup.callback(lambda: equal(faults, []))
    return page


def scenario(function: Callable[[Fixture], None]) -> Callable[[Fixture], None]:
    """The harness finds scenarios by this mark."""
    return function


def equal(found: _T, wanted: _T) -> None:
    assert found == wanted, f"found {found!r}, wanted {wanted!r}"


def eventually(find: Callable[[], _T], wanted: _T) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (found := find()) != wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    equal(found, wanted)
