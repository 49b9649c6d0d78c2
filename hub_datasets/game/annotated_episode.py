"""Episode state with its event annotations and auto-text."""

from dataclasses import dataclass
from functools import cached_property

from .dense_captions import DenseCaption, caption_event
from .episode_state import EpisodeState
from .events import Event, find_interactions, find_movements
from .narration import narrate_events


@dataclass(frozen=True, eq=False, repr=False)
class AnnotatedEpisode(EpisodeState):
    """An `EpisodeState` that computes and caches its events. Text and label generation need nothing more."""

    @cached_property
    def events(self) -> list[Event]:
        """All movements and interactions, sorted by start frame."""
        return self.events_between(0, len(self))

    @cached_property
    def dense_captions(self) -> list[DenseCaption]:
        """One timed sentence for each of `events`, in the same order."""
        return [caption_event(self, event) for event in self.events]

    def events_between(self, start: int = 0, end: int | None = None) -> list[Event]:
        """Return the events of a frame range.

        Args:
            start: First frame.
            end: Exclusive last frame. Defaults to the episode's length.

        Returns:
            The movements that cover the range and the interactions that start in it, sorted by start frame.
        """
        start, end = self._clamp_range(start, end)
        interactions = [event for event in find_interactions(self) if start <= event.start < end]
        return sorted(find_movements(self, start, end) + interactions, key=lambda event: event.start)

    def describe(self, start: int = 0, end: int | None = None) -> str:
        """Return MUGEN's auto-text for a frame range.

        Args:
            start: First frame.
            end: Exclusive last frame. Defaults to the episode's length.

        Returns:
            A caption such as "Mugen walks to the right and collects a coin".
        """
        start, end = self._clamp_range(start, end)
        return narrate_events(find_movements(self, start, end), find_interactions(self))
