# The image that agents work in. Add the tools that your project needs: a workspace has no network,
# so an agent cannot install them itself. A change here takes effect once it is approved.
# agentlab adds the agents' CLIs itself.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      ca-certificates curl git jq less nodejs openssh-client procps python3 ripgrep \
 && rm -rf /var/lib/apt/lists/*

# npm comes through corepack, pinned by hash: Debian's own package would add 250 MB.
ARG NPM=npm@10.9.3+sha512.e84875bb943e908557780f1eee5d9cfc7a67145730ae4b77ef10ccba30f96ded6096859af69ea3dc5b2fde60725d79aa247cbed9c12544c30bf28a4d4fbc4825
RUN export NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt COREPACK_HOME=/tmp/corepack \
 && corepack "${NPM}" install --global --prefix /usr/local --cache /tmp/npm --no-fund --no-audit \
      npm@10.9.3 \
 && rm -rf /tmp/corepack /tmp/npm

# Debian's Node.js is version 20, which is past its end of life. These lines add a newer one:
#   COPY --from=node:24-slim /usr/local /opt/node
#   ENV PATH=/opt/node/bin:$PATH
