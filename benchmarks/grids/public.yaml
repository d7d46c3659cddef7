# Other people's environments, on default settings. docs/results.md says how to install them.
envs:
  InvertedPendulum: {task: InvertedPendulum-v5, steps: 1500, evaluation.episodes: 5}
  FetchReach: {task: "gymnasium_robotics:FetchReach-v4", steps: 1000, evaluation.episodes: 50}
  PandaReach: {task: "panda_gym:PandaReach-v3", steps: 1000, evaluation.episodes: 50}
  Parking: {task: "highway_env:parking-v0", steps: 5000, evaluation.episodes: 20}
  UMaze: {task: "gymnasium_robotics:PointMaze_UMaze-v3", steps: 5000, evaluation.episodes: 25}
  MediumMaze: {task: "gymnasium_robotics:PointMaze_Medium-v3", steps: 25000, evaluation.episodes: 25}
  LunarLander: {task: LunarLander-v3, steps: 20000, evaluation.episodes: 20}
  LunarLanderContinuous: {task: LunarLanderContinuous-v3, steps: 20000, evaluation.episodes: 20}
  Hopper: {task: Hopper-v5, steps: 25000, evaluation.episodes: 5}
  HalfCheetah: {task: HalfCheetah-v5, steps: 25000, evaluation.episodes: 3}
methods: {grader: , dense: {seeds: 30-30}, model-free: {seeds: 30-30}}
seeds: 30-32
settings: {evaluation.points: 5}
