apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "unstale.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "unstale.selector" . | nindent 6 }}
