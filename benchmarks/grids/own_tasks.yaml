# A part of the generalisation grid that takes a few minutes.
envs: {stack: , unlock: , crash: , chemistry: }
splits: [spurious, composition]
methods: {grader: }
seeds: 30-30
settings: {evaluation.points: 0}
