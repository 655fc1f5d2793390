{{- /* What the schema cannot say, or cannot explain. This file makes no object. */}}
{{- $name := include "sprocket.name" . }}
{{- $cluster := .Values.cluster }}
{{- $outside := .Values.outside }}
{{- $hasAccounts := include "sprocket.accountsSecret" . }}

{{- if not .Values.image.repository }}
{{- fail "image.repository is not set. No public registry has Sprocket's image: build it, push it to yours, and name it there." }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,43}$" $name) }}
{{- fail (printf "The names of Services and pods would begin with %s. Choose a release name so that this starts with a letter, has no dot, and has at most 44 characters." $name) }}
{{- end }}
{{- if and .Values.accounts.list .Values.accounts.existingSecret }}
{{- fail "accounts.list and accounts.existingSecret are both set. Keep one." }}
{{- end }}
{{- if and .Values.tls.clientCertificates (not (and .Values.tls.existingSecret (eq .Values.tls.mode "enforcing"))) }}
{{- fail "tls.clientCertificates needs tls.existingSecret and tls.mode=enforcing, or a client could do without a certificate." }}
{{- end }}
{{- with .Values.metrics }}
{{- if and .serviceMonitor.enabled $hasAccounts (not .allowedAddresses) (not .serviceMonitor.basicAuthSecret) }}
{{- fail "With accounts, Prometheus would be refused. Set metrics.allowedAddresses to its addresses, or metrics.serviceMonitor.basicAuthSecret." }}
{{- end }}
{{- end }}
{{- if and .Values.nameServer.settings (not $cluster.enabled) }}
{{- fail "nameServer.settings needs cluster.enabled=true. One node reads only broker.settings." }}
{{- end }}
{{- range until (int $cluster.replicaSets) }}
{{- if has (include "sprocket.brokerName" .) (default list $cluster.drained) }}
{{- fail (printf "cluster.drained lists %s, which cluster.replicaSets keeps. Lower that, or take it off the list." (include "sprocket.brokerName" .)) }}
{{- end }}
{{- end }}
{{- with .Values.broker.storage }}
{{- if and .zoneClassNames (or .className (not $cluster.enabled) (lt (len .zoneClassNames) (int $cluster.replicas))) }}
{{- fail "broker.storage.zoneClassNames needs cluster.enabled=true, no className, and at least as many classes as cluster.replicas." }}
{{- end }}
{{- end }}

{{- if $outside.enabled }}
{{- if not (or $hasAccounts $outside.withoutAccounts) }}
{{- fail "Outside access needs accounts.list or accounts.existingSecret: behind a NodePort or load balancer every client looks like a private address, and may do everything. If you want that, set outside.withoutAccounts=true." }}
{{- end }}
{{- if not $outside.host }}
{{- fail "outside.host is not set. With NodePort it is the name or address at which clients reach the nodes, and with LoadBalancer the domain of the Services' names." }}
{{- end }}
{{- if eq $outside.type "NodePort" }}
{{- $last := add $outside.brokerNodePort (ternary (mul $cluster.replicaSets $cluster.replicas) 1 $cluster.enabled) -1 }}
{{- if and (ge (int $outside.nameServerNodePort) (int $outside.brokerNodePort)) (le (int $outside.nameServerNodePort) $last) }}
{{- fail (printf "outside.nameServerNodePort is among the brokers' ports, %d to %d. Choose another." (int $outside.brokerNodePort) $last) }}
{{- end }}
{{- if or $outside.loadBalancerSourceRanges $outside.loadBalancerClass }}
{{- fail "outside.loadBalancerSourceRanges and loadBalancerClass need outside.type=LoadBalancer. A NodePort is open to all who reach the nodes." }}
{{- end }}
{{- else if regexMatch "^[0-9.]+$" $outside.host }}
{{- fail "With LoadBalancer, outside.host must be a domain, because each broker has an address of its own." }}
{{- end }}
{{- end }}

{{- $owned := dict
  "the pods' names, ports and volumes depend on it" "brokerName|brokerId|brokerRole|brokerIP[12]|bindAddress|(listen|haListen|http|grpcServer)Port|haMasterAddress|namesrvAddr|storePath.*|kvConfigPath"
  "use the values under cluster" "enableController.*|controller(Addr|DLeger.*|StorePath)|clusterSecret.*|shutdownDelay"
  "use the values under accounts" "acl(Enable|File)|auth(entication|orization)Enabled"
  "use the values under tls" "tls\\..*|useTLS"
  "use the values under outside" "listeners|advertisedListeners|proxyProtocolAddresses"
  "use metrics.allowedAddresses" "metricsAllowedAddresses" }}
{{- range $part, $own := pick .Values.AsMap "broker" "nameServer" }}
{{- range $key, $_ := $own.settings }}
{{- range $remedy, $keys := $owned }}
{{- if regexMatch (printf "^(%s)$" $keys) $key }}
{{- fail (printf "%s.settings.%s is the chart's to set: %s." $part $key $remedy) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $own.env }}
{{- if hasPrefix "SPROCKET_" (upper .name) }}
{{- fail (printf "%s.env has %s. Put settings in %s.settings, and logging under log." $part .name $part) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Changes that would part volumes from their brokers. Claims outlast a release, so these hold for a new one too. */}}
{{- $claim := printf "data-%s-%s" $name (ternary "0" "broker-0" $cluster.enabled) }}
{{- if lookup "v1" "PersistentVolumeClaim" .Release.Namespace $claim }}
{{- fail (printf "cluster.enabled cannot change: the messages in the claim %s would be left behind. Install the other form as a new release, or delete the old claims." $claim) }}
{{- end }}
{{- if $cluster.enabled }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (printf "data-%s-broker-0" $name) }}
{{- with dig "metadata" "annotations" "sprocket-replicas" "" $claim }}
{{- if ne (int .) (int $cluster.replicas) }}
{{- fail (printf "cluster.replicas must stay %s: with %d, volumes would get other brokers' names. To grow, raise cluster.replicaSets." . (int $cluster.replicas)) }}
{{- end }}
{{- end }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (printf "data-%s-namesrv-0" $name) }}
{{- with dig "metadata" "annotations" "sprocket-replicas" "" $claim }}
{{- if ne (int .) (int $cluster.nameServers) }}
{{- fail (printf "cluster.nameServers must stay %s: the controller's members can change only one at a time, which a rollout does not do." .) }}
{{- end }}
{{- end }}
{{- /* Up to the schema's limit, because the claims of an earlier set may have been deleted. */}}
{{- range untilStep (int $cluster.replicaSets) 26 1 }}
{{- $broker := include "sprocket.brokerName" . }}
{{- if not (has $broker (default list $cluster.drained)) }}
{{- if lookup "v1" "PersistentVolumeClaim" $.Release.Namespace (printf "data-%s-broker-%d" $name (mul . $cluster.replicas)) }}
{{- fail (printf "Lowering cluster.replicaSets would remove %s and its messages. Run `sprocket cluster drain %s --wait`, and then list it in cluster.drained." $broker $broker) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
