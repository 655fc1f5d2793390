{{/* Takes a dict of root, component, set and ordinal. Gives that pod's settings file. */}}
{{- define "sprocket.settings" -}}
{{- $values := .root.Values }}
{{- if eq .component "namesrv" }}
{{- include "sprocket.nameServerSettings" . }}
{{- else }}
{{- include "sprocket.brokerSettings" . }}
{{- end }}
bindAddress=0.0.0.0
{{- if include "sprocket.accountsSecret" .root }}
aclEnable=true
aclFile=/etc/sprocket/accounts/plain_acl.yml
{{- end }}
{{- with $values.metrics.allowedAddresses }}
metricsAllowedAddresses={{ join ";" . }}
{{- end }}
{{- if and $values.outside.enabled $values.outside.proxyProtocolAddresses }}
proxyProtocolAddresses={{ join ";" $values.outside.proxyProtocolAddresses }}
{{- end }}
{{- if $values.tls.existingSecret }}
{{- include "sprocket.tlsSettings" $values.tls }}
{{- end }}
{{- range $key, $value := (get $values .set.values).settings }}
{{- /* Helm holds numbers as floats, and would print a large one with an exponent. */}}
{{- if kindIs "string" $value }}
{{ $key }}={{ replace "\\" "\\\\" $value }}
{{- else if not (kindIs "invalid" $value) }}
{{ $key }}={{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sprocket.nameServerSettings" -}}
{{- $peers := list }}
{{- range $n, $address := splitList ";" (include "sprocket.nameServers" (list .root 9877)) }}
{{- $peers = append $peers (printf "n%d-%s" $n $address) }}
{{- end -}}
httpPort=9875
kvConfigPath=/var/lib/sprocket/namesrv/kvConfig.json
enableControllerInNamesrv=true
controllerDLegerGroup={{ .root.Release.Namespace }}_{{ include "sprocket.name" .root }}
controllerDLegerPeers={{ join ";" $peers }}
controllerDLegerSelfId=n{{ .ordinal }}
controllerStorePath=/var/lib/sprocket/controller
{{- if .root.Values.outside.enabled }}
listeners=outside://0.0.0.0:19876
{{- end }}
{{- end }}

{{- define "sprocket.brokerSettings" -}}
{{- $pod := printf "%s-%d" .set.name .ordinal }}
{{- $cluster := .root.Values.cluster -}}
brokerName={{ include "sprocket.brokerName" (div .ordinal $cluster.replicas) }}
storePathRootDir=/var/lib/sprocket/store
grpcServerPort=8081
{{- if $cluster.enabled }}
brokerIP1={{ include "sprocket.host" (list .root $pod) }}
namesrvAddr={{ include "sprocket.nameServers" (list .root 9876) }}
enableControllerMode=true
controllerAddr={{ include "sprocket.nameServers" (list .root 9877) }}
shutdownDelay={{ mul 1000 (include "sprocket.shutdownDelaySeconds" .root) }}
{{- end }}
{{- with .root.Values.outside }}
{{- if .enabled }}
listeners=outside://0.0.0.0:20911
{{- if eq .type "NodePort" }}
advertisedListeners=outside://{{ .host }}:{{ add .brokerNodePort $.ordinal }}
{{- else }}
advertisedListeners=outside://{{ $pod }}.{{ .host }}:10911
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sprocket.tlsSettings" }}
tls.enable=true
tls.server.mode={{ .mode }}
tls.server.certPath=/etc/sprocket/tls/tls.crt
tls.server.keyPath=/etc/sprocket/tls/tls.key
{{- if .clientCertificates }}
tls.server.need.client.auth=require
tls.server.authClient=true
tls.server.trustCertPath=/etc/sprocket/tls/ca.crt
tls.client.certPath=/etc/sprocket/tls/tls.crt
tls.client.keyPath=/etc/sprocket/tls/tls.key
tls.client.authServer=true
tls.client.trustCertPath=/etc/sprocket/tls/ca.crt
{{- end }}
{{- end }}

{{/*
How long a stopped master keeps its pod, so that clients with the old route are refused at once and try another replica
set. It also paces rollouts and evictions. minReadySeconds would not: Kubernetes ignores it for both, given Parallel pods.
*/}}
{{- define "sprocket.shutdownDelaySeconds" -}}
{{ add .Values.cluster.routeRefreshSeconds 5 }}
{{- end }}
