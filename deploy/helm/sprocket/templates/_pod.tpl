{{/* These take a dict of root, component and set. */}}

{{- define "sprocket.pod" -}}
{{- $values := .root.Values }}
{{- $own := get $values .set.values }}
{{- $selector := include "sprocket.selector" (list .root .component) }}
{{- /* The pods' files differ only by their ordinals, so the first stands for all, and more pods restart none. */}}
{{- $checksum := include "sprocket.settings" (merge (dict "ordinal" 0) .) | sha256sum -}}
metadata:
  labels:
    {{- merge (fromYaml $selector) (default dict $own.podLabels) | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "checksum/settings" $checksum) (default dict $own.podAnnotations) | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "sprocket.name" .root }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  # A clean stop waits for the disk.
  terminationGracePeriodSeconds: {{ add 300 (ternary (include "sprocket.shutdownDelaySeconds" .root) 0 (eq .component "broker")) }}
  securityContext:
    {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := pick $own "nodeSelector" "tolerations" "priorityClassName" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if or $values.cluster.enabled $own.nodeAffinity }}
  affinity:
    {{- with $own.nodeAffinity }}
    nodeAffinity: {{ toJson . }}
    {{- end }}
    {{- if $values.cluster.enabled }}
    {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (fromYaml $selector)) }}
    podAntiAffinity:
      {{- if eq $values.cluster.separateNodes "required" }}
      requiredDuringSchedulingIgnoredDuringExecution:
        {{- list $term | toYaml | nindent 8 }}
      {{- else }}
      preferredDuringSchedulingIgnoredDuringExecution:
        {{- list (dict "weight" 100 "podAffinityTerm" $term) | toYaml | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if $values.cluster.enabled }}
  topologySpreadConstraints:
    - topologyKey: topology.kubernetes.io/zone
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- $selector | nindent 10 }}
  {{- end }}
  containers:
    - {{ include "sprocket.container" . | indent 6 | trim }}
  volumes:
    - name: settings
      configMap:
        name: {{ include "sprocket.configMap" (list .root .component .set.name) }}
    {{- range $volume, $secret := include "sprocket.secrets" .root | fromYaml }}
    - name: {{ $volume }}
      secret:
        secretName: {{ quote $secret }}
        defaultMode: 288 # 0440
    {{- end }}
{{- end }}

{{- define "sprocket.container" -}}
{{- $values := .root.Values }}
{{- $own := get $values .set.values -}}
name: sprocket
image: {{ printf "%s:%s" $values.image.repository (coalesce $own.imageTag $values.image.tag .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
command: [/usr/bin/sprocket]
args:
  {{- if eq .component "node" }}
  - serve
  - --advertise={{ include "sprocket.host" (list .root (printf "%s-0" .set.name)) }}
  {{- if $values.outside.enabled }}
  - --namesrv-listeners=outside://0.0.0.0:19876
  {{- end }}
  {{- else }}
  - {{ .component }}
  {{- end }}
  - --config=/etc/sprocket/settings/$(POD_NAME).conf
  - --log-format={{ $values.log.format }}
  - --log-level={{ $values.log.level }}
workingDir: /var/lib/sprocket
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  {{- if not (include "sprocket.accountsSecret" .root) }}
  # Without accounts only nearby addresses are served, and the kubelet may probe from a public one.
  - name: HOST_IP
    valueFrom:
      fieldRef: {fieldPath: status.hostIP}
  - name: SPROCKET_ALLOWED_ADDRESSES
    value: {{ list "$(HOST_IP)" (default dict $own.settings).allowedAddresses | compact | join ";" | quote }}
  {{- end }}
  {{- if $values.cluster.enabled }}
  # Commands that are run with `kubectl exec` find these too.
  - name: SPROCKET_CLUSTER_SECRET_FILE
    value: /etc/sprocket/cluster/cluster-secret
  - name: NAMESRV_ADDR
    value: {{ include "sprocket.nameServers" (list .root 9876) }}
  {{- end }}
  {{- with $own.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  {{- range $name, $port := include "sprocket.ports" .component | fromYaml }}
  - {name: {{ $name }}, containerPort: {{ $port }}}
  {{- end }}
  - {name: http, containerPort: {{ ternary 9875 10910 (eq .component "namesrv") }}}
  {{- if and $values.outside.enabled (ne .component "broker") }}
  - {name: namesrv-outside, containerPort: 19876}
  {{- end }}
  {{- if and $values.outside.enabled (ne .component "namesrv") }}
  - {name: broker-outside, containerPort: 20911}
  {{- end }}
# /healthz holds during recovery and while a replica catches up, so neither is cut short however long it takes.
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: {{ ternary "/readyz?exclude=namesrv" "/readyz" (eq .component "broker") | quote }}, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 3
{{- if eq .component "namesrv" }}
# Until the clients' Service has stopped sending to this pod.
lifecycle:
  preStop:
    sleep: {seconds: 3}
{{- end }}
resources:
  {{- $own.resources | default dict | toYaml | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: data, mountPath: /var/lib/sprocket}
  - {name: settings, mountPath: /etc/sprocket/settings, readOnly: true}
  {{- range $volume, $_ := include "sprocket.secrets" .root | fromYaml }}
  - {name: {{ $volume }}, mountPath: /etc/sprocket/{{ $volume }}, readOnly: true}
  {{- end }}
{{- end }}

{{/* Takes a component. Its ports for clients and nodes inside Kubernetes, by name. */}}
{{- define "sprocket.ports" -}}
{{- if ne . "broker" }}
namesrv: 9876
{{- end }}
{{- if ne . "namesrv" }}
broker: 10911
vip: 10909
grpc: 8081
{{- end }}
{{- if eq . "broker" }}
replication: 10912
{{- else if eq . "namesrv" }}
controller: 9877
{{- end }}
{{- end }}

{{/* Takes the root. The Secrets that every pod mounts, by their directory. */}}
{{- define "sprocket.secrets" -}}
{{- if .Values.cluster.enabled }}
cluster: {{ .Values.cluster.existingSecret | default (printf "%s-cluster" (include "sprocket.name" .)) | quote }}
{{- end }}
{{- with include "sprocket.accountsSecret" . }}
accounts: {{ quote . }}
{{- end }}
{{- with .Values.tls.existingSecret }}
tls: {{ quote . }}
{{- end }}
{{- end }}
