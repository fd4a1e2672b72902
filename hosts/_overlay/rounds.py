"""Makes a job's rounds overlay rounds, each cut up by what the one before has measured."""

from collections.abc import Collection
from dataclasses import replace

from fedswitch.hosts._overlay.options import LinkSpeed, OverlayOptions
from fedswitch.hosts._round import RoundRequest, RoundResult, RunRound


class OverlayRounds:
    def __init__(
        self,
        run_round: RunRound,
        options: OverlayOptions,
        speed: LinkSpeed | None = None,
        behind_switches: Collection[str] | None = None,
    ) -> None:
        """`speed` is for the first round. With `behind_switches` the rounds are hybrid."""
        self.speed = speed or LinkSpeed()
        self._run_round = run_round
        self._options = options
        self._behind_switches = behind_switches

    def __call__(self, request: RoundRequest) -> RoundResult:
        if request.mode != "switch":
            return self._run_round(request)
        mode = "overlay" if self._behind_switches is None else "hybrid"
        given = {
            "options": self._options,
            "speed": self.speed,
            "behind_switches": self._behind_switches,
        }
        result = self._run_round(replace(request, mode=mode, mode_options=given))
        # In a hybrid round the server's link is shared, so it says little about the clients'.
        if mode == "overlay" and "link_mbps" in result.details:
            self.speed = LinkSpeed(result.details["link_mbps"], result.details["setup_seconds"])
        return result
