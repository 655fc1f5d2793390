"""What Helm and the API server make of the chart. No pod runs here."""

from collections.abc import Callable
from functools import partial

from ...process import HarnessError
from ...wire import Json
from ..clusters.checks import expect, expect_equal
from .control_plane import Kubernetes
from .forms import ACCOUNTS, CLUSTER, FORMS
from .release import NAME, Release
from .tools import CHART

_NOWHERE = {part: {"nodeSelector": {"no-such": "node"}} for part in ("broker", "nameServer")}
_OUTSIDE = "outside.enabled=true,outside.withoutAccounts=true"

# Helm's --set, and what the refusal must say.
_WRONG = {
    "image.repository=": "build it, push it",
    "image.repository=registry.example/sprocket:1.0": "/image/repository",
    "replicas=3": "'replicas' not allowed",
    "cluster.replicaSet=3": "'replicaSet' not allowed",
    "cluster.nameServers=2": "must be one of 1, 3, 5",
    "cluster.replicas=0": "/cluster/replicas",
    "cluster.drained={broker-b}": "which cluster.replicaSets keeps",
    "broker.storage.size=20GB": "/broker/storage/size",
    "broker.storage.zoneClassNames={a},cluster.enabled=true": "as many classes as cluster.replicas",
    "broker.settings.brokerName=mine": "broker.settings.brokerName is the chart's to set",
    "broker.settings.aclEnable=true": "use the values under accounts",
    "broker.settings.regionId=a\nbrokerName=mine": "/broker/settings/regionId",
    "broker.env[0].name=SPROCKET_BROKER_NAME": "Put settings in broker.settings",
    "nameServer.settings.orderMessageEnable=true": "needs cluster.enabled=true",
    "accounts.list[0].accessKey=operator,accounts.list[0].secretKey=short": "/accounts/list/0/secretKey",
    "accounts.existingSecret=a,accounts.list[0].accessKey=operator,accounts.list[0].secretKey=operator": "Keep one",
    "accounts.existingSecret=a,metrics.serviceMonitor.enabled=true": "Prometheus would be refused",
    "tls.existingSecret=a,tls.mode=permissive,tls.clientCertificates=true": "do without a certificate",
    "outside.enabled=true,outside.host=mq.example": "outside.withoutAccounts=true",
    _OUTSIDE: "outside.host is not set",
    f"{_OUTSIDE},outside.host=mq.example:30876": "/outside/host",
    f"{_OUTSIDE},outside.host=a,outside.nameServerNodePort=30914,cluster.enabled=true": "30911 to 30914",
    f"{_OUTSIDE},outside.host=a,outside.loadBalancerSourceRanges={{10.0.0.0/8}}": "A NodePort is open to all",
    f"{_OUTSIDE},outside.host=192.0.2.1,outside.type=LoadBalancer": "must be a domain",
}


def expect_refusal(words: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except HarnessError as error:
        expect(words in str(error), f"the refusal says {words!r}: {error}")
    else:
        raise HarnessError(f"expected a refusal that says {words!r}")


def forms_are_accepted(kubernetes: Kubernetes, _classpath: str) -> str:
    for name, values in FORMS.items():
        with Release(kubernetes, f"form-{name}") as release:
            release.helm("lint", "--strict", CHART, *release.values_files(*values))
            _create(release, *values)
            release.wait("Pod Security admits every pod", partial(_has_all_pods, release))
    with Release(kubernetes, "form-as-root") as release:
        expect_refusal("violate PodSecurity", lambda: _create(release, {"podSecurityContext": {"runAsUser": 0}}))
        release.wait("root is refused", lambda: "violates PodSecurity" in str(release.items("events")))
    with Release(kubernetes, "form-misspelt") as release:
        expect_refusal("unknown field", lambda: _create(release, {"podSecurityContext": {"runAsUsr": 1}}))
    return f"{len(FORMS)} forms"


def _create(release: Release, *values: Json) -> None:
    rendered = release.directory / "rendered.yaml"
    rendered.write_text(release.helm("template", "mq", CHART, *release.values_files(*values, _NOWHERE)))
    release.kubectl("create", "--validate=strict", "--warnings-as-errors", f"--filename={rendered}")


def _has_all_pods(release: Release) -> bool:
    return len(release.items("pods")) == sum(found["spec"]["replicas"] for found in release.items("statefulsets"))


def wrong_values_are_refused(kubernetes: Kubernetes, _classpath: str) -> str:
    with Release(kubernetes, "wrong-values") as release:
        files = release.values_files()
        for values, words in _WRONG.items():
            expect_refusal(words, partial(release.helm, "template", "mq", CHART, *files, f"--set={values}"))
        for name in ("1st", "m" * 36):
            expect_refusal("Choose a release name", partial(release.helm, "template", name, CHART, *files))
    return f"{len(_WRONG)} values"


def volumes_keep_their_brokers(kubernetes: Kubernetes, _classpath: str) -> str:
    with Release(kubernetes, "changes") as release:
        release.apply(CLUSTER, ACCOUNTS, _NOWHERE)
        release.wait("the pods have claims", partial(_has_all_pods, release))
        secrets = release.item("secrets", f"{NAME}-cluster")["data"]
        for change, words in (
            ({"replicas": 3}, "cluster.replicas must stay 2"),
            ({"enabled": False}, "cluster.enabled cannot change"),
            ({"nameServers": 5}, "cluster.nameServers must stay 3"),
            ({"replicaSets": 1}, "sprocket cluster drain broker-b"),
        ):
            expect_refusal(words, partial(release.apply, {"cluster": change}))
        release.apply({"cluster": {"replicaSets": 1, "drained": ["broker-b"]}})
        expect_equal("the cluster's secret", secrets, release.item("secrets", f"{NAME}-cluster")["data"])

        release.kubectl("delete", "statefulset", f"{NAME}-broker", "--cascade=orphan")
        expect_refusal("sprocket cluster drain broker-b", partial(release.apply, {"cluster": {"drained": []}}))
        release.apply(larger := {"broker": {"storage": {"size": "30Gi"}}})

        # A tool such as Argo CD renders without looking at the cluster.
        settings = release.item("configmaps", f"{NAME}-broker-sets-of-2")["data"]
        rendered = release.directory / "rendered.yaml"
        files = release.values_files(CLUSTER, ACCOUNTS, _NOWHERE, larger, {"cluster": {"replicas": 3}})
        rendered.write_text(release.helm("template", "mq", CHART, *files))
        expect_refusal("updates to statefulset spec", lambda: release.kubectl("apply", f"--filename={rendered}"))
        files = release.values_files(CLUSTER, ACCOUNTS, _NOWHERE, larger, {"cluster": {"nameServers": 5}})
        rendered.write_text(release.helm("template", "mq", CHART, "--show-only=templates/statefulsets.yaml", *files))
        expect_refusal(f'"{NAME}-namesrv" is invalid', lambda: release.kubectl("apply", f"--filename={rendered}"))
        expect_equal("the brokers' settings", settings, release.item("configmaps", f"{NAME}-broker-sets-of-2")["data"])
        expect_equal("the cluster's secret", secrets, release.item("secrets", f"{NAME}-cluster")["data"])

        release.helm("uninstall", "mq")
        expect_refusal("cluster.replicas must stay 2", lambda: release.apply({"cluster": {"replicas": 3}}))
    return ""
