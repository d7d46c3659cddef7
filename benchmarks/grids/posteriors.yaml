envs: {unlock: , chemistry: }
splits: [spurious]
methods:
  coordinate: {method: grader}
  gradient: {method: grader, graph.update: gradient}
seeds: 10-14
settings: {evaluation.points: 0}
