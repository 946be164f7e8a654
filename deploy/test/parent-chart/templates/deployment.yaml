apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels:
        app: shop
        {{- include "electd.podLabels" .Subcharts.electd | nindent 8 }}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        {{- include "electd.sidecar" .Subcharts.electd | nindent 8 }}
      containers:
        - name: shop
          image: {{ .Values.electd.image.repository }}:{{ .Values.electd.image.tag }}
          args: [watch]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes:
        {{- include "electd.volumes" .Subcharts.electd | nindent 8 }}
