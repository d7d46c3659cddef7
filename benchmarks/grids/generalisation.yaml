# Every method on every task.
envs: {stack: , unlock: , crash: , chemistry: }
splits: [iid, spurious, composition]
methods:
  grader: {seeds: 5}
  dense: {seeds: 5}
  oracle:
  score:
  offline:
  pets:
  model-free:
seeds: 3
settings: {evaluation.points: 0}
