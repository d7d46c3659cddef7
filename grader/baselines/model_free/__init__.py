"""The model-free rival: SAC or DQN from Stable-Baselines3, with hindsight replay on goal tasks."""

from grader.core.errors import import_extra

import_extra("stable_baselines3", "model-free")
