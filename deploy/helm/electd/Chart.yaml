apiVersion: v2
name: electd
description: Leader election among an application's replicas, as a sidecar with no outside store
type: application
version: 0.2.0-dev
appVersion: 0.2.0-dev
# Native sidecars.
kubeVersion: ">=1.29.0-0"
