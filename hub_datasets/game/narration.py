"""MUGEN's auto-text: fixed templates that reproduce the captions of the published dataset exactly."""

from .events import Event

MIN_NARRATED_FRAMES = 6  # A shorter movement is omitted, with all interactions during it.


def narrate_events(movements: list[Event], interactions: list[Event]) -> str:
    """Format events as auto-text.

    Args:
        movements: Consecutive movements. Those shorter than `MIN_NARRATED_FRAMES` are omitted.
        interactions: Interactions. Each is described with the movement during which it occurs.

    Returns:
        A caption with one clause for each movement.
    """
    narrated = [movement for movement in movements if movement.end - movement.start >= MIN_NARRATED_FRAMES]
    return "Mugen " + ", and ".join(_format_clause(movement, interactions) for movement in narrated)


def _format_clause(movement: Event, interactions: list[Event]) -> str:
    if movement.kind == "die":
        return f"killed by a {movement.monsters[0] if movement.monsters else 'monster'}"
    clause = format_motion(movement)
    interaction_kinds = [event.kind for event in interactions if movement.start <= event.start < movement.end]
    if pickups := [
        _format_count(kind, interaction_kinds.count(kind)) for kind in ("coin", "gem") if kind in interaction_kinds
    ]:
        clause += f" and collects {' and '.join(pickups)}{_format_shield_change(movement.shield)}"
    # A monster dies one frame after contact, so a stomp belongs to the previous frame's movement.
    stomps = [event for event in interactions if event.kind == "stomp" and movement.start < event.start <= movement.end]
    # The published captions name only the first monster that is stomped in each frame.
    if victims := {stomp.start: stomp.monsters[0] for stomp in reversed(stomps)}:
        clause += " and killed a " + " and a ".join(victims[frame_index] for frame_index in sorted(victims))
    return clause


def format_motion(movement: Event) -> str:
    """Format a walk, jump or climb as auto-text.

    Args:
        movement: The event.

    Returns:
        A clause without a subject or interactions, such as "jumps up to a platform".
    """
    vertical = f" {movement.vertical}" if movement.vertical else ""
    horizontal = f" to the {movement.horizontal}" if movement.horizontal else ""
    if movement.kind == "climb":
        return f"climbs{vertical} on a ladder"
    if movement.kind == "walk":
        return f"walks{horizontal or ' a bit'}"
    repeats = " a few times" if movement.jumps > 1 else ""
    over = " over a " + " and a ".join(movement.monsters) if movement.monsters else ""
    article = "the" if movement.landing == "ground" else "a"
    landing = f" to {article} {movement.landing}" if movement.landing and movement.vertical else ""
    return f"jumps{vertical}{repeats}{horizontal}{over}{landing}"


def _format_count(noun: str, count: int) -> str:
    return f"a {noun}" if count == 1 else f"a few {noun}s"


def _format_shield_change(shield: tuple[bool, ...]) -> str:
    if len(shield) == 1:
        return ""
    if shield[0] != shield[-1]:
        return f" to turn {'on' if shield[-1] else 'off'} the shield"
    return " to turn shield off then on again" if shield[0] else " to turn shield on then off again"
