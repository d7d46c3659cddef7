# Every method on every task.
# One run of paper takes about 40,000 gradient steps on Chemistry, and 100,000 or more on the others.
envs:
  stack:
  stack-bins: {task: stack, env.bins: 2}
  unlock:
  crash:
  chemistry:
  chemistry-shapes: {task: chemistry, env.shapes: 4}
splits: [iid, spurious, composition]
methods:
  grader: {seeds: 30-34}
  dense: {seeds: 30-34}
  oracle:
  score:
  offline:
  pets:
  paper:
  model-free:
seeds: 30-32
settings: {evaluation.points: 0}
