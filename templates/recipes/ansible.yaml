network: bridge
secrets: [{secret}]
env: {KEY_SECRET: {secret}, INVENTORY: inventory}
on_change:
  paths: ["ansible/**"]
  run: sh deploy/ansible.sh deploy
  rollback: previous
verify: {run: sh deploy/ansible.sh verify, timeout: 2m}
preview:
  run: sh deploy/ansible.sh preview
  network: bridge
  secrets: [{secret}]
drift: sh deploy/ansible.sh drift
