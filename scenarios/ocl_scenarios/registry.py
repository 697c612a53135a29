"""The scenarios by name."""

from ocl_scenarios.mid_blurry import MidBlurry
from ocl_scenarios.online_vil import OnlineVil
from ocl_scenarios.scenario import Scenario
from ocl_scenarios.si_blurry import SiBlurry

SCENARIOS: dict[str, type[Scenario]] = {
    scenario.name: scenario for scenario in (MidBlurry, OnlineVil, SiBlurry)
}
