{{- if .Values.leaderService.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "electd.metadata" (list . "-leader") | nindent 2 }}
  annotations: {{ default dict .Values.leaderService.annotations | toJson }}
spec:
  type: {{ default "ClusterIP" .Values.leaderService.type }}
  selector:
    electd/leader: {{ include "electd.fullname" . | quote }}
  ports: {{ toJson .Values.leaderService.ports }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
rules:
  # `list` finds a deposed leader that cannot clear its own label. RBAC can narrow neither verb to
  # labels, nor to pods whose names are not known in advance.
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "electd.fullname" . | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "electd.serviceAccount" . | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
