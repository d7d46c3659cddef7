# Every method on every task. Crash takes seeds from 20, since 10 to 14 were used to debug it.
envs: {stack: , unlock: , crash: {seed_offset: 10}, chemistry: }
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
