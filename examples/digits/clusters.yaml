# Two clusters on this machine. Each has a workdir of its own, so data has to move between them.
kind: Cluster
name: demo-a
driver: local
projects: [default]
capacity: {cpu: 1}
---
kind: Cluster
name: demo-b
driver: local
projects: [default]
capacity: {cpu: 2}
