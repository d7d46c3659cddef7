task: grader/Synthetic-v0
steps: 2000
env: {kind: nonlinear, action_levels: 5}
model: {width: 32}
