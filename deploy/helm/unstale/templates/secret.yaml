{{- if .Values.secretFiles }}
apiVersion: v1
kind: Secret
{{ include "unstale.metadata" . }}
data:
  {{- range $name, $text := .Values.secretFiles }}
  {{ $name | quote }}: {{ $text | b64enc | quote }}
  {{- end }}
{{- end }}
