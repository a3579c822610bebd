network: bridge
env: {PROMETHEUS_URL: {url}}
mounts: [{mount}]
on_change:
  paths: ["prometheus-rules/**"]
  run: sh deploy/prometheus-rules.sh deploy
  rollback: previous
verify: {run: sh deploy/prometheus-rules.sh verify, timeout: 150s}
preview:
  run: sh deploy/prometheus-rules.sh preview
  mounts: [{mount}]
drift: sh deploy/prometheus-rules.sh drift
