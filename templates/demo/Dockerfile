ARG BASE=debian:trixie-slim
FROM ${BASE}
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends git >/dev/null 2>&1
