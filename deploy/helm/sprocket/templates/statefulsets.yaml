{{- define "sprocket.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ .size }}
{{- end }}

{{- range $component, $set := include "sprocket.sets" . | fromJson }}
{{- $storage := (get $.Values $set.values).storage }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "sprocket.metadata" (list $ $component $set.name) | nindent 2 }}
spec:
  replicas: {{ $set.pods }}
  serviceName: {{ $set.name }}-pods
  # A pod may need a later one in order to become ready. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "sprocket.selector" (list $ $component) | nindent 6 }}
  template:
    {{- include "sprocket.pod" (dict "root" $ "component" $component "set" $set) | nindent 4 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
        {{- if $.Values.cluster.enabled }}
        # Kubernetes lets nobody change this, and the claims keep it after the release has gone.
        annotations:
          sprocket-replicas: {{ ternary $.Values.cluster.replicas $.Values.cluster.nameServers (eq $component "broker") | quote }}
        {{- end }}
      spec:
        {{- include "sprocket.claim" $storage | nindent 8 }}

{{- /* The StatefulSet takes a claim that exists, and the scheduler puts the pod where that claim's class allows. */}}
{{- with $classes := $storage.zoneClassNames }}
{{- range $ordinal := until (int $set.pods) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sprocket.metadata" (list $ $component (printf "data-%s-%d" $set.name $ordinal)) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    sprocket-replicas: {{ $.Values.cluster.replicas | quote }}
spec:
  {{- include "sprocket.claim" (dict "size" $storage.size "className" (index $classes (mod $ordinal (len $classes)))) | nindent 2 }}
{{- end }}
{{- end }}

{{- if $.Values.cluster.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sprocket.metadata" (list $ $component $set.name) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "sprocket.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sprocket.metadata" (list . "access" (include "sprocket.name" .)) | nindent 2 }}
automountServiceAccountToken: false
