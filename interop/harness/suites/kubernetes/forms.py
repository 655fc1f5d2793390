"""The values of each form that the chart has."""

from ...wire import Json
from .control_plane import NODES, ZONES

OUTSIDE_HOST = NODES["node-0"]

CLUSTER: Json = {"cluster": {"enabled": True}}
ZONED: Json = {"broker": {"storage": {"zoneClassNames": ZONES}}}
# As the Java scenarios sign.
ACCOUNTS: Json = {
    "accounts": {
        "list": [
            {"accessKey": "operator", "secretKey": "operator-secret", "admin": True},
            {
                "accessKey": "application",
                "secretKey": "application-secret",
                "defaultTopicPerm": "PUB|SUB",
                "defaultGroupPerm": "SUB",
            },
        ]
    }
}
TLS: Json = {"tls": {"existingSecret": "certificate", "clientCertificates": True}}
NODE_PORTS: Json = {"outside": {"enabled": True, "host": OUTSIDE_HOST}}
LOAD_BALANCERS: Json = {
    "outside": {
        "enabled": True,
        "type": "LoadBalancer",
        "host": "mq.example",
        "withoutAccounts": True,
        "proxyProtocolAddresses": ["10.77.0.0/16"],
        "externalTrafficPolicy": "Local",
        "loadBalancerSourceRanges": ["203.0.113.0/24"],
        "loadBalancerClass": "example.com/balancer",
        "annotations": {"example.com/proxy-protocol": "v2"},
    }
}
MONITORED: Json = {"metrics": {"allowedAddresses": ["10.77.0.0/16"], "serviceMonitor": {"enabled": True}}}

_PLACED = {
    "settings": {"maxConnections": 2_000_000},
    "storage": {"size": "5Gi", "className": "standard"},
    "resources": {"limits": {"memory": "4Gi"}},
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]
        }
    },
    "tolerations": [{"key": "messaging", "operator": "Exists"}],
    "priorityClassName": "system-cluster-critical",
    "podLabels": {"team": "platform"},
    "podAnnotations": {"example.com/owner": "true"},
    "env": [{"name": "TZ", "value": "UTC"}],
}
_THE_REST = {
    "image": {"tag": f"1.0@sha256:{'0' * 64}", "pullSecrets": ["registry"]},
    "cluster": {"nameServers": 5, "replicaSets": 3, "replicas": 3, "separateNodes": "preferred", "existingSecret": "s"},
    "accounts": {"existingSecret": "accounts"},
    "tls": {"existingSecret": "certificate", "mode": "permissive"},
    "metrics": {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}, "basicAuthSecret": "admin"}},
    "broker": _PLACED,
    "nameServer": {**_PLACED, "imageTag": "1.1"},
    "log": {"format": "json", "level": "warn"},
    "clusterDomain": "k8s.example",
}

FORMS: dict[str, list[Json]] = {
    "one-node": [],
    "one-node-secured": [ACCOUNTS, TLS, NODE_PORTS, MONITORED],
    "one-node-balanced": [LOAD_BALANCERS],
    "cluster": [CLUSTER],
    "cluster-secured": [CLUSTER, ZONED, ACCOUNTS, TLS, NODE_PORTS, MONITORED],
    "cluster-balanced": [CLUSTER, LOAD_BALANCERS],
    "cluster-with-the-rest": [CLUSTER, _THE_REST],
}
