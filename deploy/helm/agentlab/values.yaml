image:
  # The daemon's image. A release fills this in.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

repo:
  # The control repo, which each daemon clones onto its own volume.
  url: ""
  # The root of trust, as `agentlab verify` shows it on a machine that you trust.
  root: ""
  # A Secret with `id` and `known_hosts` for SSH, or with `git-credentials` for HTTPS.
  credentialsSecret: ""

# A Secret whose keys are the names of API keys and of targets' secrets.
envSecret: ""

# The Docker engine that builds images and pushes them to the config's `registry`.
builder:
  # Such as tcp://builder.internal:2376.
  host: ""
  # A Secret with `ca.pem`, `cert.pem` and `key.pem`, for an engine at tcp://.
  certsSecret: ""
  # A Secret of the type kubernetes.io/dockerconfigjson, with the login to `registry`.
  registrySecret: ""

# The namespaces that the config's `engine` keys name. The daemon gets its rights there and nowhere
# else. Whoever can make a pod in a namespace can read its Secrets, so do not list this release's.
workNamespaces: []

# With 2 or more, one daemon works and the others stand by.
replicas: 1
# Lets a single daemon take the ledger from one that has stopped for good.
takeOver: false

persistence:
  size: 20Gi
  # Default: the cluster's.
  storageClass: ""

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}

# How long a plan that is running may take to end when the daemon is stopped.
terminationGracePeriodSeconds: 900
nodeSelector: {}
tolerations: []
extraVolumes: []
extraVolumeMounts: []
supplementalGroups: []
