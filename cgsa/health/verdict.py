"""A run's outcome in plain words."""

from typing import NamedTuple

from cgsa.health.monitor import HealthMonitor


class Verdict(NamedTuple):
    level: str  # good, unclear or bad
    headline: str
    reasons: list[str]


def verdict(monitor: HealthMonitor | None) -> Verdict:
    if monitor is None:
        return Verdict("unclear", "The result is the last model, and its health is unchecked.", [])
    reasons = [f"The run was stopped: {monitor.stop_reason}."] if monitor.stop_reason else []
    if not monitor.kept_step:
        return Verdict("bad", "Nothing beat the source model, so it is the result.", reasons)
    source, *others = monitor.candidates
    (kept,) = (one for one in others if one.step == monitor.kept_step)
    reasons.append(
        f"The result is the model after step {kept.step}, of {len(others)} candidates. On "
        f"{len(monitor.reference)} held-out images its health is {kept.health:.1f} and the source "
        f"model's {source.health:.1f}, give or take {kept.noise(source):.1f}."
    )
    if kept.leads(source):
        return Verdict("good", "The adapted model looks better than the source model.", reasons)
    return Verdict("unclear", "The adapted model looks better, but it may be chance.", reasons)
