{{- $labels := default dict .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "electd.metadata" (list . "" $labels) | nindent 2 }}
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
  {{- include "electd.metadata" (list . "" $labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
        # This release's own pods may never have run, or have been gone for longer than ElectdDown remembers.
        - alert: ElectdAbsent
          expr: absent(electd_voters{namespace="{{ .Release.Namespace }}", electd_election="{{ include "electd.fullname" . }}"})
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No node of this release has been scraped for ten minutes.
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "electd.metadata" (list . "-dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  electd.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
