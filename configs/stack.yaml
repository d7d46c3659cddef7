task: grader/Stack-v0
steps: 4000
