{{- if .Values.leaderService.enabled }}
{{- if not (or .Values.workload.create .Values.leaderService.serviceAccountName) }}
{{- fail "set leaderService.serviceAccountName to the service account of your pods" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "electd.metadata" (list . "-leader") | nindent 2 }}
spec:
  selector:
    electd/leader: {{ include "electd.fullname" . | quote }}
  ports: {{ toJson .Values.leaderService.ports }}
{{- if not .Values.leaderService.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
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
