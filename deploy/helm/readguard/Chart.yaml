apiVersion: v2
name: readguard
description: Denies or caps reads of dangerous pseudo-files by AI-agent pods
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.26.0-0"
keywords: [ebpf, lsm, security, agents]
