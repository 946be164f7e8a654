apiVersion: v1
kind: Service
metadata:
  {{- include "electd.metadata" (list . "-peers") | nindent 2 }}
spec:
  clusterIP: None
  # A voter turns ready by linking to the others, so it must find them before they are.
  publishNotReadyAddresses: true
  selector:
    {{- include "electd.podLabels" . | nindent 4 }}
  ports:
    - {name: tcp-peer, port: 3888, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "electd.podLabels" . | nindent 4 }}
  ports:
    - {name: public, port: 4042, appProtocol: {{ .Values.service.tls | ternary "tls" "grpc" }}}
    - {name: http, port: 4040, appProtocol: http}
