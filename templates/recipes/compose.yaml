network: bridge
secrets: [{secret}]
env: {KEY_SECRET: {secret}, SSH_URL: {url}, REMOTE_FOLDER: {folder}}
on_change:
  paths: ["compose/**"]
  run: sh deploy/compose.sh deploy
  rollback: previous
verify: {run: sh deploy/compose.sh verify, timeout: 60s}
preview:
  run: sh deploy/compose.sh preview
  network: bridge
  secrets: [{secret}]
drift: sh deploy/compose.sh drift
