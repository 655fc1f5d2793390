"""A pod's one container as a process, made from the pod's manifest alone. Whatever image it names is the binary."""

import base64
import os
import re
import shlex
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path

from ...deployment import Host
from ...process import HarnessError, Process, run_tool
from ...wire import Json
from .api import Api

_ENTRY_POINT = "/usr/bin/sprocket"
_DEVICES = ("/dev/null", "/dev/urandom")


class Container:
    def __init__(self, api: Api, pod: Json, host: Host, directory: Path, sprocket: Path, resolv_conf: Path) -> None:
        (self.spec,) = pod["spec"]["containers"]
        self._api, self._pod, self._host, self._directory = api, pod, host, directory
        self._security = pod["spec"]["securityContext"] | self.spec["securityContext"]
        self._environment: dict[str, str] = {}
        for variable in self.spec["env"]:
            self._environment[variable["name"]] = self._value(variable)
        # The source of each, and whether it is read-only.
        self._mounts = {_ENTRY_POINT: (sprocket, True), "/etc/resolv.conf": (resolv_conf, True)}
        self._mounts |= {library: (Path(library), True) for library in _libraries(sprocket)}
        self._mounts |= {device: (Path(device), False) for device in _DEVICES}
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in self.spec["volumeMounts"]:
            self._mounts[mount["mountPath"]] = (self._volume(volumes[mount["name"]]), mount.get("readOnly", False))

    def source_of(self, mount_path: str) -> Path:
        return self._mounts[mount_path][0]

    def start(self) -> Process:
        root = self._directory / "root"
        (root / "proc").mkdir(parents=True, exist_ok=True)
        steps: list[list[object]] = [["hostname", self._pod["spec"]["hostname"]], ["mount", "--bind", root, root]]
        steps.append(["mount", "--types=proc", "proc", root / "proc"])
        for path, (source, is_read_only) in self._mounts.items():
            target = root / path.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                target.mkdir(exist_ok=True)
            else:
                target.touch()
            steps.append(["mount", "--bind", "--read-only" if is_read_only else "--read-write", source, target])
        if self._security["readOnlyRootFilesystem"]:
            steps.append(["mount", "--options=remount,bind,ro", root])
        command = [self._expand(word) for word in (*self.spec["command"], *self.spec["args"])]
        inside = ["unshare", f"--root={root}", f"--wd={self.spec['workingDir']}", *self._user()]
        steps.append(["exec", *self._with_environment(), "setpriv", "--no-new-privs", *inside, *command])
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        launcher = [*self._host.launcher, "unshare", "--mount", "--uts"]
        return Process([*launcher, "sh", "-ec", script], self._directory / f"{self._pod['metadata']['name']}.log")

    def execute(self, process: Process, command: list[str]) -> str:
        """As `kubectl exec`."""
        inside = ["nsenter", f"--target={process.pid}", "--mount", "--net", "--uts", "--root", "--wd", *self._user()]
        return run_tool([*self._with_environment(), *inside, *command])

    def _user(self) -> list[str]:
        return [f"--setuid={self._security['runAsUser']}", f"--setgid={self._security['runAsGroup']}"]

    def _with_environment(self) -> list[str]:
        return ["env", "--ignore-environment", *(f"{name}={value}" for name, value in self._environment.items())]

    def _value(self, variable: Json) -> str:
        if "value" in variable:
            return self._expand(variable["value"])
        path = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
        return str(reduce(lambda found, key: found[key], path, self._pod))

    def _expand(self, text: str) -> str:
        return re.sub(r"\$\((\w+)\)", lambda found: self._environment.get(found[1], found[0]), text)

    def _volume(self, volume: Json) -> Path:
        """Root owns it, and the pod reaches it through its fsGroup."""
        objects = f"/api/v1/namespaces/{self._pod['metadata']['namespace']}"
        if claim := volume.get("persistentVolumeClaim"):
            name = self._api.get(f"{objects}/persistentvolumeclaims/{claim['claimName']}")["spec"]["volumeName"]
            path = Path(self._api.get(f"/api/v1/persistentvolumes/{name}")["spec"]["hostPath"]["path"])
            path.mkdir(parents=True, exist_ok=True)
            self._share(path, 0o2770)
            return path
        if source := volume.get("configMap"):
            texts = self._api.get(f"{objects}/configmaps/{source['name']}")["data"]
            files = {name: text.encode() for name, text in texts.items()}
        elif source := volume.get("secret"):
            texts = self._api.get(f"{objects}/secrets/{source['secretName']}")["data"]
            files = {name: base64.b64decode(text) for name, text in texts.items()}
        else:
            raise HarnessError(f"the kubelet's stand-in knows no such volume: {volume}")
        return self._project(self._directory / volume["name"], files, source["defaultMode"])

    def _project(self, path: Path, files: Mapping[str, bytes], mode: int) -> Path:
        """As the kubelet does it, with each file a link into a hidden directory."""
        (path / "..data").mkdir(parents=True)
        for name, content in files.items():
            (path / "..data" / name).write_bytes(content)
            self._share(path / "..data" / name, mode)
            (path / name).symlink_to(f"..data/{name}")
        return path

    def _share(self, path: Path, mode: int) -> None:
        os.chown(path, 0, self._security["fsGroup"])
        path.chmod(mode)


@cache
def _libraries(binary: Path) -> list[str]:
    """The C library, which the image has too."""
    return re.findall(r"(/\S+) \(0x", run_tool(["ldd", binary]))
