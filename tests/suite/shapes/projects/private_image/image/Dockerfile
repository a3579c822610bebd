FROM agentlab-test-musl
COPY compare.sh /opt/toolbox/
# A prebuilt dev container carries its settings in this label.
LABEL devcontainer.metadata='[{"remoteEnv": {"TOOLBOX": "/opt/toolbox"}}]'
