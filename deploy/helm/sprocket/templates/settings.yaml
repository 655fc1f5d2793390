{{- range $component, $set := include "sprocket.sets" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sprocket.metadata" (list $ $component (include "sprocket.configMap" (list $ $component $set.name))) | nindent 2 }}
data:
  {{- range $ordinal := until (int $set.pods) }}
  {{ $set.name }}-{{ $ordinal }}.conf: |
    {{- include "sprocket.settings" (dict "root" $ "component" $component "set" $set "ordinal" $ordinal) | nindent 4 }}
  {{- end }}
{{- end }}
