# The image that agents work in. Add the tools that your project needs: a workspace has no network,
# so an agent cannot install them itself. A change here takes effect once it is approved.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      ca-certificates curl git jq less nodejs openssh-client procps python3 ripgrep \
 && rm -rf /var/lib/apt/lists/*

# The versions that agentlab is tested with. `agentlab doctor` compares them with the image.
ARG CLAUDE_CODE_VERSION=2.1.358
ARG CODEX_VERSION=0.177.3
ARG GEMINI_CLI_VERSION=0.72.0

# npm comes through corepack, pinned by hash: Debian's own package would add 250 MB.
ARG NPM=npm@10.9.3+sha512.e84875bb943e908557780f1eee5d9cfc7a67145730ae4b77ef10ccba30f96ded6096859af69ea3dc5b2fde60725d79aa247cbed9c12544c30bf28a4d4fbc4825
RUN export NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt COREPACK_HOME=/tmp/corepack \
 && corepack "${NPM}" install --global --prefix /usr/local --cache /tmp/npm --no-fund --no-audit \
      npm@10.9.3 \
      "@anthropic-ai/claude-code@${CLAUDE_CODE_VERSION}" \
      "@openai/codex@${CODEX_VERSION}" \
      "@google/gemini-cli@${GEMINI_CLI_VERSION}" \
 && rm -rf /tmp/corepack /tmp/npm
