{{- if and .Values.cluster.enabled (not .Values.cluster.existingSecret) }}
{{- $name := printf "%s-cluster" (include "sprocket.name" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "sprocket.metadata" (list . "access" $name) | nindent 2 }}
# A tool that renders without looking at the cluster would make a new secret each time, and so part the nodes.
immutable: true
data:
  cluster-secret: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "cluster-secret" (randAlphaNum 48 | b64enc) }}
{{- end }}
{{- with .Values.accounts.list }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "sprocket.metadata" (list $ "access" (include "sprocket.accountsSecret" $)) | nindent 2 }}
data:
  plain_acl.yml: {{ dict "accounts" . | toYaml | b64enc }}
{{- end }}
