# Data-parallel training on two nodes. The cluster's setup, or an image, must put torchrun on the PATH.
name: torchrun
command: torchrun train.py
params: {steps: 200}
nodes: 2
inputs: {code: ./src}
output: torchrun-model
time_limit: 10m
