# The daemon as a service. The build's context is an unpacked release, with start.sh beside it.
FROM debian:trixie-slim

RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      ca-certificates docker-buildx docker-cli git git-lfs openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --user-group --home-dir /data/home agentlab \
 && install -d -o agentlab -g agentlab /data

COPY agentlab agentlab-guest /usr/local/bin/
COPY start.sh /usr/local/bin/agentlab-start

USER 1000:1000
ENV HOME=/data/home AGENTLAB_HOME=/data/state
VOLUME /data
WORKDIR /data
EXPOSE 7411
ENTRYPOINT ["tini", "--", "agentlab-start"]
