apiVersion: v2
name: electd
description: Leader election among an application's replicas, as a sidecar with no outside store
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars.
kubeVersion: ">=1.29.0-0"
