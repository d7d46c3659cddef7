# Every method on every task.
envs: {stack: , unlock: , crash: , chemistry: }
splits: [iid, spurious, composition]
methods:
  grader: {seeds: 10-14}
  dense: {seeds: 10-14}
  oracle:
  score:
  offline:
  pets:
  model-free:
seeds: 10-12
settings: {evaluation.points: 0}
