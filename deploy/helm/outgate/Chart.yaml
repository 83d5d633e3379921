apiVersion: v2
name: outgate
description: An egress-enforcing forward proxy, as replicas on PostgreSQL
version: 0.1.0
appVersion: 0.1.0
# For the sleep before a replica stops.
kubeVersion: ">=1.30.0-0"
