electd:
  layout: deployment
  workload: {create: false}
