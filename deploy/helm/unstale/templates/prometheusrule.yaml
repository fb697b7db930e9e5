{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "unstale.metadata" . }}
    {{- with .Values.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $alerts := .Files.Get "alerts.yml" | fromYaml }}
  groups:
    {{- required "alerts.yml must be a link to deploy/alerts.yml, or a copy of it" $alerts.groups | toYaml | nindent 4 }}
{{- end }}
