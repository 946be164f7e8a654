{{- $labels := default dict .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
    {{- with $labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "electd.podLabels" . | nindent 6 }}
  podTargetLabels: [electd/election]
  podMetricsEndpoints: [{port: electd-http}]
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
    {{- with $labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "electd.metadata" (list . "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  electd.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
