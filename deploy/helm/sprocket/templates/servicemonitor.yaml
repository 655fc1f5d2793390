{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
{{- $metadata := include "sprocket.metadata" (list $ "metrics" (include "sprocket.name" $)) | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge $metadata (dict "labels" (default dict .labels)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- omit (include "sprocket.selector" (list $ "any") | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
  endpoints:
    # Only the headless Services have this port, so each pod is scraped once, ready or not.
    - port: http
      interval: {{ .interval }}
      relabelings:
        # The jobs that deploy/alerts.yml expects, and an instance that outlasts the pod's address.
        - {action: replace, targetLabel: job, replacement: sprocket}
        - {action: replace, targetLabel: job, replacement: sprocket-namesrv, sourceLabels: [service], regex: .*-namesrv-pods}
        - {action: replace, targetLabel: instance, sourceLabels: [namespace, pod], separator: /}
        - {action: replace, targetLabel: release, replacement: {{ quote $.Release.Name }}}
      {{- with .basicAuthSecret }}
      basicAuth:
        username: {name: {{ quote . }}, key: username}
        password: {name: {{ quote . }}, key: password}
      {{- end }}
      {{- with $secret := $.Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "sprocket.host" (list $ (include "sprocket.name" $)) }}
        ca:
          secret: {name: {{ quote $secret }}, key: ca.crt}
        {{- if $.Values.tls.clientCertificates }}
        cert:
          secret: {name: {{ quote $secret }}, key: tls.crt}
        keySecret: {name: {{ quote $secret }}, key: tls.key}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
