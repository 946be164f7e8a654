{{- $ensemble := include "electd.ensemble" . }}
{{- $isGuest := include "electd.isGuest" . }}
{{- $hosts := include "electd.hosts" . | fromJsonArray }}
{{- $name := include "electd.tlsSecret" . }}
{{- $needed := empty $isGuest | ternary $ensemble (print (include "electd.election" .) ".guest." $ensemble) }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $carried := dig "metadata" "annotations" "electd/carries" $needed $installed }}
{{- if and (ne $carried $needed) (not .Values.tls.certManager.issuerRef) }}
{{- fail (printf "the Secret %s has a certificate for %s, and this release needs one for %s; delete it if it is left from an earlier install" $name $carried $needed) }}
{{- end }}
{{- if .Values.tls.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ quote $name }}
  dnsNames: {{ prepend $hosts $needed | toJson }}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ toJson .Values.tls.certManager.issuerRef }}
{{- else if not (or .Values.tls.existingSecret $isGuest) }}
{{- $isShared := eq .Values.layout "voters" }}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/managed-by" "" $installed) "electd" }}
{{- /* The Job below has made it, and it is no part of the release. */}}
{{- else if or $installed (and (include "electd.seesCluster" .) (not $isShared)) }}
{{- /* This way needs no right to create roles, but gives a new certificate wherever it cannot see the last. */}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "electd.metadata" (list . "-tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with $installed.data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- /* The CA's key is thrown away, so nothing can sign a second certificate. */}}
  {{- $ca := genCA "electd CA" 3650 }}
  {{- $member := genSignedCert "electd member" nil (prepend $hosts $ensemble) 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $member.Cert }}
  tls.key: {{ b64enc $member.Key }}
  {{- end }}
{{- else }}
{{- $account := print (include "electd.fullname" .) "-certs" }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $words := list "certs" (print "--ensemble=" $ensemble) (print "--secret=" $name) "--create" }}
{{- range $hosts }}{{ $words = append $words (print "--host=" .) }}{{ end }}
{{- if not $isShared }}{{ $words = append $words "--discard-ca-key" }}{{ end }}
{{- $basics := include "electd.podBasics" . }}
{{- $confined := include "electd.confined" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "electd.metadata" (list . "-certs") | nindent 2 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "electd.metadata" (list . "-certs") | nindent 2 }}
  annotations: {{ toJson $hook }}
rules:
  # It can neither read nor change one.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "electd.metadata" (list . "-certs") | nindent 2 }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so another pod gets another name.
  {{- include "electd.metadata" (list . (print "-certs-" (print $words $basics $confined | sha256sum | trunc 8))) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      # A mesh's proxy would keep it from ending.
      labels: {sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      {{- $basics | nindent 6 }}
      serviceAccountName: {{ quote $account }}
      restartPolicy: OnFailure
      containers:
        - name: certs
          {{- $confined | nindent 10 }}
          args: {{ toJson $words }}
{{- end }}
{{- end }}
