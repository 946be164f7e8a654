{{- if and .Values.workload.create (eq .Values.layout "deployment") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # No old pod goes before a new one has linked to the voters.
  strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}}
  {{- include "electd.pods" (dict "root" . "witness" false) | nindent 2 }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "electd.fullname" . | quote }}}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.targetCPUUtilizationPercentage }}}
{{- end }}
{{- end }}
