name: tune-digits
description: Search for a good classifier of handwritten digits, and publish the best one
labels: {example: digits}
jobs:
  - name: prepare
    command: python prepare.py
    params: {test-share: 0.25}
    inputs: {code: ./src}
    cache: true

  - name: tune
    command: python train.py
    params: {epochs: 300, held-out: 300}
    inputs: {code: ./src, dataset: {job: prepare}}
    clusters: [demo-a, demo-b]
    search:
      space:
        lr: {log: [1e-5, 1e-1]}
        decay: {log: [1e-6, 1]}
        hidden: {int: [8, 128]}
        solver: [adam, sgd]
      trials: 40
      maximize: accuracy
      early_stop: true
      seed: 1

  - name: publish
    command: cp "$JCS_INPUT_MODEL/model.pickle" "$JCS_OUTPUT"
    inputs: {model: {job: tune, best: true}}
    output: digits-model

  - name: score
    command: python score.py
    inputs: {code: ./src, dataset: {job: prepare}, model: {job: publish}}
