# A CronJob under a lock, on the shared voters of docs/kubernetes.md. It needs no sidecar.
#
#   kubectl -n infra get secret electd-tls -o json |
#     kubectl -n infra exec -i electd-0 -- /electd certs --ca - --election nightly --secret nightly-tls |
#     kubectl create -f -
#   kubectl apply -f THIS_FILE
#
# Set the images first. On OpenShift, remove runAsUser.
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: 0 3 * * *
  jobTemplate:
    spec:
      # A Job that did not get the lock exits with 75, and is tried again.
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          initContainers:
            - name: electd-install
              image: localhost/electd:dev
              args: [install, /.electd/electd]
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              volumeMounts: [{name: electd-binary, mountPath: /.electd}]
          containers:
            - name: job
              image: busybox:1.37
              command:
                - /.electd/electd
                - run
                - --once
                - --wait=30m
                - --voters=electd-voters.infra.svc:3888
                - --ensemble=electd.infra.electd
                - --election=nightly
                - --tls-ca=/tls/ca.crt
                - --tls-cert=/tls/tls.crt
                - --tls-key=/tls/tls.key
                - --
              # Your command goes here.
              args: [sh, -c, 'echo "begins in epoch $ELECTD_EPOCH"; sleep 5; echo ends']
              # Add what the program needs. With no request, a busy host can starve `run` until the lock is lost.
              resources: {requests: {cpu: 10m}}
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              volumeMounts:
                - {name: electd-binary, mountPath: /.electd, readOnly: true}
                - {name: electd-tls, mountPath: /tls, readOnly: true}
          volumes:
            - {name: electd-binary, emptyDir: {}}
            - {name: electd-tls, secret: {secretName: nightly-tls}}
