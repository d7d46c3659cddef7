# Classes of objects, with and without sharing.
envs:
  crash: {evaluation.episodes: 50}
  mouse: {task: grader/Mouse-v0, steps: 25000, evaluation.episodes: 10}
splits: [iid, spurious, composition]
methods: {grader: , unshared: {method: grader, model.share_objects: false}}
seeds: 30-34
settings: {evaluation.points: 0}
