# The daemon on one server, with that server's Docker engine. docs/guides/service.md explains it.
services:
  agentlab:
    image: ${AGENTLAB_IMAGE:?set it to the image of the daemon}
    # `agentlab status` on other machines calls the daemon by this name.
    hostname: ${COMPOSE_PROJECT_NAME:-agentlab}
    restart: unless-stopped
    environment:
      CONTROL_REPO_URL: ${CONTROL_REPO_URL:?set it to the control repo}
      CONTROL_REPO_ROOT: ${CONTROL_REPO_ROOT:?set it to the root that agentlab verify shows}
    volumes:
      - data:/data
      - ./git:/etc/agentlab/git:ro
      # Whoever has this socket is as powerful as root on the server.
      - /var/run/docker.sock:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?set it to the group of /var/run/docker.sock}
    ports:
      - 127.0.0.1:${CONSOLE_PORT:-7411}:7411
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # A plan that is running may end first.
    stop_grace_period: 15m

volumes:
  data:
