name: digits
description: Train a classifier of handwritten digits on one cluster, and score it on another
labels: {example: digits}
jobs:
  - name: prepare
    command: python prepare.py
    params: {test-share: 0.25}
    inputs: {code: ./src}
    output: digits-data
    clusters: [demo-a]

  - name: train
    command: python train.py
    params: {epochs: 30, hidden: 128}
    inputs: {code: ./src, dataset: {job: prepare}}
    output: digits-model
    clusters: [demo-b]
    time_limit: 10m
    retries: 2
    retry_on: [time_limit]

  - name: score
    command: python score.py
    inputs: {code: ./src, dataset: {job: prepare}, model: {job: train}}
    output: digits-score
    clusters: [demo-a]
