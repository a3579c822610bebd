# A change to this file takes effect once you sign for it: commit, then `agentlab approve --trunk`.
version: 1

# In order of preference. A task that names no agent goes to the first one that can work, and
# passes to the next if a usage limit is hit. To use a subscription in place of a key, give the agent
# `auth: login` and run `agentlab login AGENT`.
agents:
  claude:
    kind: claude # key: ANTHROPIC_API_KEY
    # model: sonnet
    # lane: ["monitoring/**", "docs/**"] # default: every path that is not protected
    # labels: [ops] # tasks with this label come here
    # egress: [docs.example.com] # hosts that it may reach; default: none
    # parallel: 2
    # timeout: 30m
  codex:
    kind: codex # key: OPENAI_API_KEY
  gemini:
    kind: gemini # key: GEMINI_API_KEY

# In US dollars, for all agents together. An agent can have a `budget` of its own too.
budget: {run: 10, day: 50}
# timezone: Europe/Paris # where a day begins, and what a schedule's hours mean; default: UTC

# Run after the agent, on what it committed. A failure goes back to it before it comes to you.
# checks:
#   tests: make test
# review: {queue: 10, by: [codex, claude]} # a cap on what waits for you; who gives a second opinion

# Where approved plans run. As it stands this one reaches nothing: grant what your plans need.
targets:
  production:
    network: none # `bridge` reaches the outside
    # secrets: [DEPLOY_KEY] # names only; give each its value with `agentlab secret set`
    # mounts: ["/srv/monitoring:/srv/monitoring"]
    # on_change: {paths: ["monitoring/**"], run: ./scripts/deploy.sh}
    # verify: curl -fsS http://app.internal/healthz # after each change; a failure rolls a plan back
    # preview: # shown in `review`; the work is at $AGENTLAB_CANDIDATE
    #   run: diff -ruN /srv/monitoring "$AGENTLAB_CANDIDATE/monitoring" || test $? = 1
    #   mounts: ["/srv/monitoring:/srv/monitoring"]
    # `agentlab catalog` has recipes for Compose, Ansible, OpenTofu and Prometheus.
