task: grader/Crash-v0
split: iid
mode: train
method: grader
seed: 0
steps: 640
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
  width: 24
  shared: 0
  loss: nll
  ensemble: 1
  learning_rate: 0.02
  batch: 256
planner:
  name: mppi
  samples: 32
  iterations: 2
  horizon: 20
  commit: 4
  discount: 0.99
  value: true
policy:
  enabled: true
  proposals: 8
  width: 12
loop:
  envs: 4
  rounds: null
  updates: 400
  samples: 32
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
