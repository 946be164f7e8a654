# A user's own chart, which takes the sidecar from electd's named templates.
apiVersion: v2
name: shop
version: 1.0.0
dependencies:
  - {name: electd, version: 0.2.0-dev, repository: "file://../../helm/electd"}
