envs: {CartPole: {task: CartPole-v1, steps: 3000}}
methods: {grader: , dense: {seeds: 20-21}}
seeds: 20-24
settings: {evaluation.points: 0}
