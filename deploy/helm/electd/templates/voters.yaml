{{- if not (include "electd.isGuest" .) }}
{{- $lists := include "electd.lists" . | fromJson }}
# For the next upgrade or install to read. It lasts as long as the volumes that it describes.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "electd.metadata" (list . "-voters") | nindent 2 }}
  {{- if .Values.persistence.enabled }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
data:
  voters.json: {{ set $lists "ensemble" (include "electd.ensemble" .) | toJson | quote }}
{{- if ne .Values.layout "statefulset" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "electd.metadata" (list . "-voters") | nindent 2 }}
spec:
  selector:
    {{- include "electd.podLabels" . | nindent 4 }}
    {{- if eq .Values.layout "deployment" }}
    app.kubernetes.io/component: witness
    {{- end }}
  ports:
    - {name: tcp-peer, port: 3888, appProtocol: tcp}
{{- end }}
{{- $spare := div (add $lists.current.pods $lists.current.witnesses) 2 }}
{{- with div (add $lists.previous.pods $lists.previous.witnesses) 2 }}{{ $spare = min $spare . }}{{ end }}
{{- /* A budget for a lone voter would only block every drain. */}}
{{- if $spare }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
spec:
  minAvailable: {{ sub (include "electd.podNames" (list . $lists.current $lists.previous) | fromJsonArray | len) $spare }}
  selector:
    {{- include "electd.voterSelector" . | nindent 4 }}
{{- end }}
{{- end }}
