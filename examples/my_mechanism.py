"""A mechanism of your own. From this folder:

grader train Pendulum-v1 --model.mechanism my_mechanism:MyMechanism --model.options '{depth: 3}'
"""

from torch import Tensor, nn

from grader.models import Mechanism


class MyMechanism(Mechanism):
    """A residual network with layer normalisation."""

    def __init__(self, inputs: int, outputs: int, width: int = 64, depth: int = 2) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width)) for _ in range(depth)
        )

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features)  # [rows, width]
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return 0.1 * self.last(hidden)  # [rows, outputs]
