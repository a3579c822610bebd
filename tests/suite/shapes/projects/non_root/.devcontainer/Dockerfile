FROM agentlab-test-peers
RUN apt-get install -y --no-install-recommends sudo
ARG USER_UID
RUN useradd --create-home --shell /bin/bash --uid "$USER_UID" vscode \
 && echo 'vscode ALL=(root) NOPASSWD:ALL' >/etc/sudoers.d/vscode
ENV PIP_BREAK_SYSTEM_PACKAGES=1
