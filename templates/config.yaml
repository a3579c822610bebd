# A change to this file takes effect once you sign for it: commit, then `agentlab approve --trunk`.
version: 1

# In order of preference. A task that names no agent goes to the first one whose key is set.
agents:
  claude:
    kind: claude # key: ANTHROPIC_API_KEY
    # model: sonnet
    # lane: ["monitoring/**", "docs/**"] # default: every path that is not protected
    # timeout: 30m
  codex:
    kind: codex # key: OPENAI_API_KEY
  gemini:
    kind: gemini # key: GEMINI_API_KEY

# Where approved plans run. As it stands this one reaches nothing: grant what your plans need.
targets:
  production:
    network: none # `bridge` reaches the outside
    # secrets: [DEPLOY_KEY] # names only; the values come from the daemon's environment
    # mounts: ["/srv/monitoring:/srv/monitoring"]
    # on_change: {paths: ["monitoring/**"], run: ./scripts/deploy.sh}
