# A part of the generalisation grid that takes a few minutes.
envs: {stack: , unlock: , crash: {seed_offset: 10}, chemistry: }
splits: [spurious, composition]
methods: {grader: }
seeds: 10-10
settings: {evaluation.points: 0}
