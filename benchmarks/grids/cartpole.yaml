envs: {CartPole: {task: CartPole-v1, steps: 3000}}
methods: {grader: , dense: {seeds: 40-40}}
seeds: 40-44
settings: {evaluation.points: 0}
