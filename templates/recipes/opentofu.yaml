network: bridge
mounts: [{mount}]
on_change:
  paths: ["opentofu/**"]
  run: sh deploy/opentofu.sh deploy
  rollback: previous
verify: {run: sh deploy/opentofu.sh verify, timeout: 5m}
preview:
  run: sh deploy/opentofu.sh preview
  network: bridge
  mounts: [{mount}]
drift: sh deploy/opentofu.sh drift
