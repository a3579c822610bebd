FROM agentlab-test-tools
RUN apt-get install -y --no-install-recommends cargo gcc libc6-dev
# The official image has this.
ENV CARGO_HOME=/usr/local/cargo
