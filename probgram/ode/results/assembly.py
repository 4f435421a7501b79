"""Turns scored systems into the result that the user gets."""

from collections.abc import Collection
from dataclasses import replace

from probgram.diagnostics.verdict import Verdict
from probgram.inference.result import Termination
from probgram.ode.assessment import assess_systems
from probgram.ode.engines import ScoredSystems
from probgram.ode.results.notes import describe_fit
from probgram.ode.results.ode_posterior import OdePosterior
from probgram.ode.results.ode_system import OdeSystem

RUNNER_UP_VERDICT = Verdict("undecided", "another system is more probable")
TERMINATION_NOTES = {
    Termination.TIME_LIMIT: "max_time cut the run short, so another may end differently.",
    Termination.INTERRUPTED: "The run was interrupted. These are the best systems that it had found.",
}


def build_ode_posterior(scored: ScoredSystems, columns: Collection[str]) -> OdePosterior:
    """`columns` are all those of the user's table."""
    assessment = assess_systems(scored)
    systems: list[OdeSystem] = []
    for candidate, probability in zip(scored.candidates, assessment.probabilities, strict=True):
        verdict = RUNNER_UP_VERDICT if systems else assessment.verdict
        system = OdeSystem(
            scored.series, candidate.fit, scored.bounds, candidate.log_prior, probability, verdict
        )
        systems.append(replace(system, notes=tuple(describe_fit(system, columns))))
    notes = scored.notes
    if scored.termination in TERMINATION_NOTES:
        notes += (TERMINATION_NOTES[scored.termination],)
    return OdePosterior(systems, assessment.catch_all_probability, assessment.suggested_initial, notes)
