task: grader/Crash-v0
steps: 20000
model: {width: 48, batch: 256, learning_rate: 0.02}
planner: {name: mppi, samples: 256, horizon: 20, iterations: 2, commit: 4}
policy: {width: 32}
loop: {envs: 32, samples: 96, updates: 12000}
