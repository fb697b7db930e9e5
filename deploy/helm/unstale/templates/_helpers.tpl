{{- define "unstale.name" -}}
{{- $name := contains "unstale" .Release.Name | ternary .Release.Name (printf "%s-unstale" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "unstale.selector" -}}
app.kubernetes.io/name: unstale
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Ends with the labels, so that a template can add its own. */}}
{{- define "unstale.metadata" -}}
metadata:
  name: {{ include "unstale.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "unstale.selector" . | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
