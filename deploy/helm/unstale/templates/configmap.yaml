apiVersion: v1
kind: ConfigMap
{{ include "unstale.metadata" . }}
data:
  {{- merge (dict "config.toml" .Values.config) .Values.files | toYaml | nindent 2 }}
