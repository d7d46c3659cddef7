envs: {CartPole: {task: CartPole-v1, steps: 3000}}
methods: {grader: , dense: {seeds: 30-30}}
seeds: 30-34
settings: {evaluation.points: 0}
