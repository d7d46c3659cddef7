envs: {unlock: , stack: }
splits: [iid, spurious, composition]
methods: {grader: , dense: }
seeds: 10-14
settings: {evaluation.points: 0}
