apiVersion: v2
name: aoi
description: The self-hosted on-call teammate for Kubernetes, in Slack
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
