version: 1
agents:
  scripted: # a shell script that stands in for a model, so the demo needs no API key
    kind: command
    command: [sh, scripted-agent.sh]
    lane: ["monitoring/**"]
targets:
  production: # a folder on this machine that stands in for a server
    mounts: [{mount}]
    preview: # what the work would change there, for `review` to show
      run: diff -ruN /srv/monitoring "$AGENTLAB_CANDIDATE/monitoring" || test $? = 1
      mounts: [{mount}]
    verify: grep -r DiskAlmostFull /srv/monitoring # a plan has succeeded only once this passes
