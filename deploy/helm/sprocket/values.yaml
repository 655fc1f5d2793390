# docs/kubernetes.md explains these values.

image:
  # Required: where you pushed the image, such as registry.example/sprocket.
  repository: ""
  # By default the chart's appVersion. It may end in a digest: 0.1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

cluster:
  # Name servers with the controller, and replica sets, in place of one node. It cannot be changed later.
  enabled: false
  # 1, 3 or 5. It cannot be changed later.
  nameServers: 3
  # They are called broker-a, broker-b and so on. With two or more, sends go on while a master moves.
  replicaSets: 2
  # The brokers in each replica set. It cannot be changed later.
  replicas: 2
  # The replica sets that you have drained. Only these may be removed by lowering replicaSets.
  drained: []
  # The longest pollNameServerInterval of your clients. A stopped master's pod stays 5 s longer than this.
  routeRefreshSeconds: 30
  # Whether two brokers, or two name servers, must be on different nodes: required or preferred.
  separateNodes: required
  # A Secret with the key cluster-secret. Without it the chart makes one, which needs `helm install`, not `helm template`.
  existingSecret: ""

# Either of these turns access control on. Without it, every pod in the Kubernetes cluster may do everything.
accounts:
  # A Secret with the key plain_acl.yml.
  existingSecret: ""
  # Or the accounts themselves, as that file has them:
  #   - {accessKey: operator, secretKey: replace-with-a-long-random-key, admin: true}
  list: []

tls:
  # A Secret with tls.crt and tls.key, as cert-manager makes. Naming one turns TLS on.
  existingSecret: ""
  # enforcing, or permissive to serve plain text too.
  mode: enforcing
  # Whether clients and nodes must show a certificate that the Secret's ca.crt has signed.
  clientCertificates: false

# A second listener, for clients outside the Kubernetes cluster.
outside:
  enabled: false
  # NodePort or LoadBalancer.
  type: NodePort
  # With NodePort, the name or address at which clients reach the nodes.
  # With LoadBalancer, a domain in which each Service has a name.
  host: ""
  nameServerNodePort: 30876
  # The first broker's. The others follow it.
  brokerNodePort: 30911
  # Outside access needs accounts, unless this is true. Then whoever reaches the ports may do everything.
  withoutAccounts: false
  # The addresses of load balancers that send the PROXY protocol's header.
  proxyProtocolAddresses: []
  # Cluster, or Local to keep clients' addresses.
  externalTrafficPolicy: Cluster
  loadBalancerSourceRanges: []
  loadBalancerClass: ""
  annotations: {}

metrics:
  # With accounts, the addresses that may read /metrics without one.
  allowedAddresses: []
  serviceMonitor:
    enabled: false
    interval: 30s
    # For your Prometheus's serviceMonitorSelector.
    labels: {}
    # Or a Secret with an admin account, in the keys username and password.
    basicAuthSecret: ""

# The brokers, or the one node.
broker:
  # Keys of docs/settings.md, such as `fileReservedTime: 48`.
  settings: {}
  storage:
    size: 20Gi
    # By default the Kubernetes cluster's default class.
    className: ""
    # Or classes that the brokers take in turn. With one for each zone, a set's replicas are in different zones.
    zoneClassNames: []
  # A memory limit also limits the page cache, and a CPU limit the network threads.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  nodeSelector: {}
  nodeAffinity: {}
  tolerations: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []

# Only in a cluster.
nameServer:
  # In place of image.tag, to upgrade the name servers before the brokers.
  imageTag: ""
  settings: {}
  storage:
    size: 1Gi
    className: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  nodeAffinity: {}
  tolerations: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []

log:
  # text or json.
  format: text
  level: info

# On OpenShift, which picks the ids itself, set the first three to null.
podSecurityContext:
  runAsUser: 10911
  runAsGroup: 10911
  fsGroup: 10911
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

clusterDomain: cluster.local
