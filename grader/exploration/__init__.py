"""Every way of choosing training actions. To reward something of your own, subclass `Bonus`."""

from grader.control.simulators import ImaginedSteps
from grader.exploration.bonus import Bonus, BonusContext

__all__ = ["Bonus", "BonusContext", "ImaginedSteps"]
