{{- $election := include "electd.election" . }}
{{- if .Values.tls.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ include "electd.tlsSecret" . | quote }}
  dnsNames: [{{ quote $election }}]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ toJson .Values.tls.certManager.issuerRef }}
{{- else if not .Values.tls.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "electd.metadata" (list . "-tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace (include "electd.tlsSecret" .)).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- /* The CA's key is thrown away, so nothing can sign a second certificate. */}}
  {{- $ca := genCA "electd CA" 3650 }}
  {{- $member := genSignedCert "electd member" nil (list $election) 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $member.Cert }}
  tls.key: {{ b64enc $member.Key }}
  {{- end }}
{{- end }}
