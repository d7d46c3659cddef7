task: grader/Synthetic-v0
steps: 2000
env: {kind: linear, action_levels: 5}
model: {width: 32}
explore: {beta: 0.5}
