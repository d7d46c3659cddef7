task: grader/Chemistry-v0
steps: 3000
