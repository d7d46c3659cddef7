task: grader/Crash-v0
steps: 20000
