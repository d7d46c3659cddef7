task: grader/Crash-v0
steps: 20000
model: {width: 32, batch: 256, learning_rate: 0.02}
planner: {name: mppi, horizon: 20, iterations: 2}
policy: {width: 32}
