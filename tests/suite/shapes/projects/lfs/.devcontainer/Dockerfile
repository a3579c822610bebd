FROM agentlab-test-peers
RUN apt-get install -y --no-install-recommends git-lfs python3-pytest
