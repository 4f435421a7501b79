"""Chooses how few segments a fitted system can be shot in. Only a chaotic one keeps several to the end."""

import numpy as np

from probgram.ode.shooting import SCREENING, Effort, Shooting, SystemFit
from probgram.runtime.deadline import Deadline

MIN_CHAOTIC_AMPLIFICATION = 300.0
MAX_BOUNDED_SIZE = 30.0  # of a chaotic trajectory, in typical sizes
MAX_EVIDENCE_LOSS = 25.0  # nats, beyond which longer segments are in another basin


def measure_amplification(shooting: Shooting, fit: SystemFit) -> float:
    """Return the most that a segment magnifies a relative error in its start, or NaN if one diverges."""
    system, (typical, small) = fit.system, shooting.scales
    effort = SCREENING._replace(max_steps=10 * SCREENING.max_steps)
    solution = shooting.integrate(
        system, system.parameters, shooting.select_starts(fit.trajectory), effort, True
    )
    if not (np.abs(solution[:, :, 0]) < MAX_BOUNDED_SIZE * typical).all():
        return np.nan
    sizes = np.minimum(np.abs(fit.trajectory[shooting.lanes[:, 0]]) + small, typical)
    transitions = solution[shooting.lanes[:, 1] - 1, :, -len(system.states) :] * sizes[:, None]
    return float(np.abs(transitions / typical[:, None]).max())


def is_chaotic(shooting: Shooting, fit: SystemFit) -> bool:
    return measure_amplification(shooting.replace_options(1), fit) > MIN_CHAOTIC_AMPLIFICATION


def join_segments(shooting: Shooting, fit: SystemFit, effort: Effort, deadline: Deadline) -> SystemFit | None:
    """Refit on whole experiments, or for a chaotic system on the longest segments that still converge."""
    if shooting.count_segments(fit) == 1 or not is_chaotic(shooting, fit):
        return shooting.replace_options(1).merge_segments(fit, effort, deadline)
    while (count := shooting.count_segments(fit)) > 1 and not deadline.has_expired:
        merged = shooting.replace_options(count // 2).merge_segments(fit, effort, deadline)
        if not merged or merged.log_evidence < fit.log_evidence - MAX_EVIDENCE_LOSS:
            break
        fit = merged
    return fit
