"""Stack's rigid bodies: prisms that are released above a tower and settle in PyBullet."""

import os
from functools import cache, lru_cache
from threading import Lock
from types import ModuleType
from typing import NamedTuple

import numpy as np

from grader.core.errors import import_extra

SIDES = (3, 4, 5, 6, 16)  # of each shape; the last stands for a cylinder
RADIUS, HEIGHT, DROP = 0.5, 0.5, 0.01  # metres: Bullet is most stable with bodies of about this size
TICK, MAX_TICKS = 1 / 60, 300
RESTING_SPEED = 0.02
USES_PER_WORLD = 100  # PyBullet frees all of a removed body's memory only when the world is reset
CENTRED_TOWERS = 4096  # five shapes on up to five levels make 3,905

Position = tuple[float, float, float]
Orientation = tuple[float, float, float, float]  # a quaternion, scalar last
Pose = tuple[Position, Orientation]
Bodies = tuple[tuple[int, Position, Orientation], ...]  # blocks without their colours


class Block(NamedTuple):
    """One rigid body: the indices of its colour and its shape, and its pose."""

    color: int
    shape: int
    position: Position
    orientation: Orientation = (0, 0, 0, 1)

    def stands_at(self, level: int) -> bool:
        """Whether it is upright, and at the height of this `level` of a tower."""
        x, y, _, _ = self.orientation
        return abs(self.position[2] - (level + 0.5) * HEIGHT) < HEIGHT / 4 and x * x + y * y < 0.01


def prism(shape: int) -> np.ndarray:
    """The corners of a block of this `shape` about its centre, as [bottom or top, corner, xyz]."""
    angles = 2 * np.pi * np.arange(SIDES[shape]) / SIDES[shape]
    ring = RADIUS * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.array([[(x, y, z) for x, y in ring] for z in (-HEIGHT / 2, HEIGHT / 2)])


def place(tower: list[Block], color: int, shape: int, x: float = 0, y: float = 0) -> list[Block]:
    """Release a block of this `color` and `shape` just above the `tower`, off its axis by `x` and `y`.

    Returns:
        The blocks that still stand once all is at rest.
    """
    blocks = [*tower, Block(color, shape, (x, y, (len(tower) + 0.5) * HEIGHT + DROP))]
    settle = physics().settle if x or y else _settle_centred
    poses = settle(tuple(block[1:] for block in blocks))
    blocks = [Block(block.color, block.shape, *pose) for block, pose in zip(blocks, poses, strict=True)]
    fallen = (level for level, block in enumerate(blocks) if not block.stands_at(level))
    return blocks[: next(fallen, None)]


@lru_cache(CENTRED_TOWERS)
def _settle_centred(bodies: Bodies) -> list[Pose]:
    """Without noise the same towers come up again and again, and each always settles alike."""
    return physics().settle(bodies)


class Physics:
    """A PyBullet server that holds only the ground between calls."""

    def __init__(self) -> None:
        self._bullet = _import_pybullet()
        self._own = {"physicsClientId": self._bullet.connect(self._bullet.DIRECT)}
        self._lock, self._uses = Lock(), 0

    def _build_world(self) -> None:
        bullet, own = self._bullet, self._own
        bullet.resetSimulation(**own)
        bullet.setGravity(0, 0, -9.81, **own)
        # Sorted contact pairs keep a result from depending on the bodies that came before.
        bullet.setPhysicsEngineParameter(
            fixedTimeStep=TICK, numSolverIterations=20, deterministicOverlappingPairs=1, **own
        )
        ground = bullet.createCollisionShape(bullet.GEOM_BOX, halfExtents=(10, 10, 1), **own)
        bullet.createMultiBody(0, ground, basePosition=(0, 0, -1), useMaximalCoordinates=True, **own)
        corners = (prism(shape).reshape(-1, 3).tolist() for shape in range(len(SIDES)))
        self._hulls = [bullet.createCollisionShape(bullet.GEOM_MESH, vertices=c, **own) for c in corners]

    def settle(self, blocks: Bodies) -> list[Pose]:
        """Simulate the `blocks` until they are at rest, and return the pose of each."""
        bullet, own = self._bullet, self._own
        with self._lock:
            if self._uses % USES_PER_WORLD == 0:
                self._build_world()
            self._uses += 1
            bodies = [
                bullet.createMultiBody(1, self._hulls[shape], -1, *pose, useMaximalCoordinates=True, **own)
                for shape, *pose in blocks
            ]
            try:
                calm = 0
                for _ in range(MAX_TICKS):
                    bullet.stepSimulation(**own)
                    calm = calm + 1 if all(map(self._rests, reversed(bodies))) else 0
                    if calm == 2:  # one calm tick may be the turn of a wobble
                        break
                return [bullet.getBasePositionAndOrientation(body, **own) for body in bodies]
            finally:
                for body in bodies:
                    bullet.removeBody(body, **own)

    def _rests(self, body: int) -> bool:
        linear, angular = self._bullet.getBaseVelocity(body, **self._own)
        return max(map(abs, linear + angular)) < RESTING_SPEED


@cache
def physics() -> Physics:
    """The process's one server. It takes about 30 MB, so all towers take turns in it."""
    return Physics()


def _import_pybullet() -> ModuleType:
    """PyBullet prints its build time from C, where only the file descriptor can silence it."""
    stderr, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        return import_extra("pybullet", "stack")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(nowhere)
