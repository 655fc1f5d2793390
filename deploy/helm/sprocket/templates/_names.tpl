{{/* What every object's name begins with. */}}
{{- define "sprocket.name" -}}
{{ .Release.Name }}{{ if not (contains "sprocket" .Release.Name) }}-sprocket{{ end }}
{{- end }}

{{/*
The StatefulSets, as a JSON object by component. `values` names the part of the values that describes the pods.

All brokers are in one StatefulSet, because several would roll at the same time, and could move every master at once.
*/}}
{{- define "sprocket.sets" -}}
{{- $name := include "sprocket.name" . }}
{{- with .Values.cluster }}
{{- if .enabled -}}
{
  "broker": {"name": "{{ $name }}-broker", "pods": {{ mul .replicaSets .replicas }}, "values": "broker"},
  "namesrv": {"name": "{{ $name }}-namesrv", "pods": {{ int .nameServers }}, "values": "nameServer"}
}
{{- else -}}
{"node": {"name": "{{ $name }}", "pods": 1, "values": "broker"}}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the root and a Service's name. */}}
{{- define "sprocket.host" -}}
{{ index . 1 }}.{{ (first .).Release.Namespace }}.svc.{{ (first .).Values.clusterDomain }}
{{- end }}

{{/* Takes the root and a port. Lists the name servers, each by its own Service. */}}
{{- define "sprocket.nameServers" -}}
{{- $root := first . }}
{{- range $n := until (int $root.Values.cluster.nameServers) -}}
{{ if $n }};{{ end }}{{ include "sprocket.host" (list $root (printf "%s-namesrv-%d" (include "sprocket.name" $root) $n)) }}:{{ last $ }}
{{- end }}
{{- end }}

{{/* Takes the number of a replica set, from 0. */}}
{{- define "sprocket.brokerName" -}}
broker-{{ printf "%c" (add 97 .) }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "sprocket.selector" -}}
app.kubernetes.io/name: sprocket
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root, a component and the object's name. */}}
{{- define "sprocket.metadata" -}}
{{- $root := first . -}}
name: {{ index . 2 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "sprocket.selector" (list $root (index . 1)) | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version }}
{{- end }}

{{/* The Secret with the accounts, or nothing if there are none. */}}
{{- define "sprocket.accountsSecret" -}}
{{- if .Values.accounts.list }}{{ include "sprocket.name" . }}-accounts{{ else }}{{ .Values.accounts.existingSecret }}{{ end }}
{{- end }}

{{/*
Takes the root, a component and a StatefulSet's name. The brokers' ConfigMap is named after the size of a replica set, so
that no tool can put another size's files under the pods that there are.
*/}}
{{- define "sprocket.configMap" -}}
{{ index . 2 }}{{ if eq (index . 1) "broker" }}-sets-of-{{ int (first .).Values.cluster.replicas }}{{ end }}
{{- end }}
