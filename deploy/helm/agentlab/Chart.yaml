apiVersion: v2
name: agentlab
description: A Git repo as the control plane for coding agents
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
