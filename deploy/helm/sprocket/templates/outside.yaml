{{/* Takes a dict of root, component, name, selector, role, port and nodePort. */}}
{{- define "sprocket.outsideService" -}}
{{- $outside := .root.Values.outside }}
{{- $annotations := $outside.annotations | default dict | deepCopy }}
{{- if eq $outside.type "LoadBalancer" }}
{{- $_ := set $annotations "external-dns.alpha.kubernetes.io/hostname" (printf "%s.%s" .name $outside.host) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "sprocket.metadata" (list .root .component (printf "%s-outside" .name)) | nindent 2 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $outside.type }}
  externalTrafficPolicy: {{ $outside.externalTrafficPolicy }}
  {{- range $key, $value := pick $outside "loadBalancerClass" "loadBalancerSourceRanges" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  publishNotReadyAddresses: {{ eq .role "broker" }}
  selector:
    {{- .selector | nindent 4 }}
  ports:
    - name: {{ .role }}-outside
      port: {{ .port }}
      targetPort: {{ .role }}-outside
      {{- if eq $outside.type "NodePort" }}
      nodePort: {{ int .nodePort }}
      {{- end }}
{{- end }}

{{- if .Values.outside.enabled }}
{{- range $component, $set := include "sprocket.sets" . | fromJson }}
{{- if ne $component "broker" }}
{{- $selector := include "sprocket.selector" (list $ $component) }}
---
{{ include "sprocket.outsideService" (dict "root" $ "component" $component "name" (include "sprocket.name" $) "selector" $selector "role" "namesrv" "port" 9876 "nodePort" $.Values.outside.nameServerNodePort) }}
{{- end }}
{{- if ne $component "namesrv" }}
{{- range $ordinal := until (int $set.pods) }}
{{- $pod := printf "%s-%d" $set.name $ordinal }}
{{- $selector := printf "statefulset.kubernetes.io/pod-name: %s" $pod }}
---
{{ include "sprocket.outsideService" (dict "root" $ "component" $component "name" $pod "selector" $selector "role" "broker" "port" 10911 "nodePort" (add $.Values.outside.brokerNodePort $ordinal)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
