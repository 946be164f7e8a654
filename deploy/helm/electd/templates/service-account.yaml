{{- $account := default dict .Values.serviceAccount }}
{{- if or $account.create (and .Values.leaderService.enabled (not (or $account.name .Values.leaderService.serviceAccountName))) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "electd.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "electd.labels" . | nindent 4 }}
  annotations: {{ default dict $account.annotations | toJson }}
automountServiceAccountToken: false
{{- end }}
