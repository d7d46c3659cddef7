task: grader/Unlock-v0
steps: 8000
