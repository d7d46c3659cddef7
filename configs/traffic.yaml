task: grader/Traffic-v0
steps: 4000
reward: grader.environments.traffic:reward
model: {width: 32}
planner: {samples: 32, horizon: 6, iterations: 1}
explore: {rows: 0.7}
evaluation: {episodes: 5, points: 0}
