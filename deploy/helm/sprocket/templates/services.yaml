{{- $name := include "sprocket.name" . }}
{{- range $component, $set := include "sprocket.sets" . | fromJson }}
{{- $selector := include "sprocket.selector" (list $ $component) }}
{{- $ports := include "sprocket.ports" $component | fromYaml }}

{{- /* Where clients begin: any name server that is ready, or for gRPC any broker. */}}
{{- range $port, $service := dict "namesrv" $name "grpc" (printf "%s-grpc" $name) }}
{{- if hasKey $ports $port }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sprocket.metadata" (list $ $component $service) | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: {{ $port }}, port: {{ get $ports $port }}, targetPort: {{ $port }}}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sprocket.metadata" (list $ $component (printf "%s-pods" $set.name)) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: {{ ternary 9875 10910 (eq $component "namesrv") }}, targetPort: http}

{{- /*
Each pod goes by a Service of its own, whose address outlasts the pod's. So a cached DNS answer stays right, and so does
the address in a message's id.
*/}}
{{- range $ordinal := until (int $set.pods) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sprocket.metadata" (list $ $component (printf "%s-%d" $set.name $ordinal)) | nindent 2 }}
spec:
  # Nodes have to reach each other in order to become ready.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $set.name }}-{{ $ordinal }}
  ports:
    {{- range $port, $number := $ports }}
    - {name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }}}
    {{- end }}
{{- end }}
{{- end }}
