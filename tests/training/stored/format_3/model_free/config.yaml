task: toys:toys/Corridor-v0
split: null
mode: train
method: model-free
seed: 0
steps: 1000
env: {}
reward: null
start: null
inside: null
function: null
log: null
factors:
  state: {}
  action: {}
graph:
  file: null
  fingerprint: null
  fixed: true
  require: []
  forbid: []
  update: coordinate
  every: null
discovery:
  method: bayes
  threshold: 0.5
  prior: 0.1
  sceptical: true
  alpha: 0.01
  max_conditions: 3
  max_rows: 500
model:
  mechanism: mlp
  width: 64
  shared: 0
  loss: nll
  ensemble: 1
  learning_rate: 0.01
  batch: 128
planner:
  name: null
  samples: null
  iterations: 3
  horizon: null
  commit: null
  discount: 0.99
  value: true
policy:
  enabled: true
  proposals: 8
  width: 64
loop:
  envs: null
  rounds: null
  updates: null
  samples: null
  random_actions: 0.25
  optimism: 1.0
  replay: 200000
explore:
  explorer: planner
  horizon: 5
  eta: 0.1
  beta: 3.0
  surprise: mse
  selection: null
  rows: 350.0
  threshold: 0.02
  forget: true
evaluation:
  episodes: 10
  points: 0
  rows: 2000
threads: 1
trainer: {}
