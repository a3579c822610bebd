FROM agentlab-test-peers
RUN apt-get install -y --no-install-recommends python3-venv
