version: 1
agents:
  scripted: # a shell script that stands in for a model, so the demo needs no API key
    kind: command
    command: [sh, scripted-agent.sh]
    lane: ["monitoring/**"]
targets:
  production: # a folder on this machine that stands in for a server
    mounts: [{mount}]
