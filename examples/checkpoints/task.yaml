# Training that is longer than its time limit. The cluster's setup, or an image, must provide PyTorch.
name: spirals
command: python train.py --steps ${{ params.steps }} | tee train.log
params: {steps: 100000}
strict: true
inputs: {code: ./src}
resources: {cpu: 2}
output: spirals-model
output_paths: [train.log]
time_limit: 1m
grace: 10s
retries: 20
retry_on: [time_limit]
checkpoint: {every: 10m}
