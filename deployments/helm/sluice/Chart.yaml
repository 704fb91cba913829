apiVersion: v2
name: sluice
description: An event gateway with durable queues, for MQTT and HTTP
type: application
version: 0.1.0
# For the sleep before a pod stops, since the image has no shell.
kubeVersion: ">=1.30.0-0"
