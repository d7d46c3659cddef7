envs: {unlock: , stack: }
splits: [iid, spurious, composition]
methods: {grader: , dense: }
seeds: 5
settings: {evaluation.points: 0}
