kind: Service
name: digits
command: python serve.py
inputs: {code: ./src, model: digits-model}
clusters: [demo-a, demo-b]
health: /health
instances: {min: 0, max: 2, idle: 1m}
