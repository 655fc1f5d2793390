apiVersion: v2
name: sprocket
description: A name server and broker for Apache RocketMQ's clients, as one node or as a cluster with failover
type: application
version: 0.1.0
appVersion: 0.1.0
# For a preStop hook that sleeps without a shell.
kubeVersion: ">=1.30.0-0"
keywords: [rocketmq, messaging, broker]
annotations:
  licenses: Apache-2.0
