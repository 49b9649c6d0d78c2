"""Text augmentation of generated captions: synonyms, other tenses, typos, filler words and nonce words."""

import random
import re

_SYNONYMS = {
    "Mugen": "he|she|it|the cat|the character|the player|the hero|a cat|a little pink cat|Mugen the cat|make Mugen|"
    "a video where Mugen|the agent|",
    "walks|runs|moves|heads|hurries|strolls": "sprints|dashes|jogs|races|rushes|travels|marches|wanders|steps|"
    "walks along|runs along a platform|keeps walking|continues|turns and walks|starts running|proceeds",
    "jumps|hops|leaps": "bounces|springs|vaults|skips|bounds|does a jump|makes a leap",
    "climbs up a ladder|climbs up on a ladder|climbs a ladder|goes up a ladder|scales a ladder": "climbs|climbs up|"
    "ascends a ladder|goes up the ladder|climbs the ladder|takes the ladder up|climbs to the top of a ladder|"
    "moves up a ladder|walks up a ladder|climbs the stairs|climbs the ladder up",
    "climbs down a ladder|climbs down on a ladder|goes down a ladder|descends a ladder": "climbs down|descends|"
    "comes down the ladder|slides down a ladder|takes the ladder down|moves down a ladder|climbs the ladder down",
    "jumps down|drops down|hops down|falls": "falls down|jumps off|drops off a platform|falls off a ledge|tumbles down",
    "stays in place|waits for a moment|barely moves|lingers|walks a bit": "stands still|stands|stops|waits|rests|"
    "does nothing|pauses|is idle|stays still|does not move",
    "to the left|towards the left": "leftwards|leftward|west|to the west|to the left side|to left|back to the left|"
    "backwards|over to the left|from the right to the left|right to left|toward the left|on the left",
    "to the right|towards the right": "rightwards|rightward|east|to the east|to the right side|to right|forward|"
    "back to the right|forwards|over to the right|from the left to the right|left to right|toward the right",
    "collects|picks up|grabs|gathers": "finds|catches|snatches|eats|earns|collects all of|reaches",
    "kills|killed(?! by)|stomps on|squashes|flattens|crushes": "jumps on|jumps on top of|hops on|stomps|defeats|"
    "squishes|steps on|smashes|lands on|beats|destroys|attacks|kills|jumps onto",
    "is killed by|gets killed by|killed by": "dies to|is eaten by|is caught by|is defeated by|loses to|gets hit by|"
    "is attacked by|is stung by|is hurt by|dies because of|dies from|bumps into",
    "a coin": "coins|the coin|one coin|a gold coin|gold|money|a star",
    "a few coins|two coins|three coins|several coins": "coins|some coins|the coins|gold coins|lots of coins",
    "gem": "diamond|jewel|crystal|blue gem|power-up|gemstone",
    "crate": "box|wooden box|wooden crate",
    "platform": "ledge|cliff|higher or lower level|step",
    "twice|a few times": "repeatedly|again and again|multiple times|a lot",
    "gear": "saw|cog|saw blade|monster|enemy|gear|gear",
    "barnacle": "plant|purple barnacle|monster|enemy|barnacle|barnacle",
    "face": "green block|square face|monster|enemy|face|face",
    "slime": "blob|blue slime|monster|enemy|slime|slime",
    "mouse": "rat|grey mouse|monster|creature|mouse|mouse",
    "snail": "slug|little snail|monster|creature|snail|snail",
    "ladybug": "ladybird|beetle|bug|monster|lady bug|ladybug",
    "worm": "caterpillar|pink worm|monster|creature|worm|worm",
    "frog": "toad|green frog|monster|creature|frog|frog",
    "bee": "wasp|fly|bumblebee|monster|bee|bee",
    "a": "the|a|a|",
    "then": "and|and then|later|finally|next|and it|afterwards|before it",
}
_SYNONYM_CHOICES = [choices.split("|") for choices in _SYNONYMS.values()]
_PHRASE_PATTERN = re.compile(r"\b(?:" + "|".join(f"({phrases})" for phrases in _SYNONYMS) + r")\b")
# Regular verbs add -ed and -ing to their base form. Irregular ones list the base form, past tense and participle.
_REGULAR_VERBS = (
    "walk head stroll sprint dash rush travel march wander jump leap vault bound climb ascend descend wait rest "
)
_REGULAR_VERBS += (
    "collect pick gather snatch kill stomp squash flatten crush defeat squish smash land attack destroy avoid"
)
_IRREGULAR_VERBS = """run ran running|move moved moving|go went going|hop hopped hopping|drop dropped dropping|
fall fell falling|grab grabbed grabbing|get got getting|take took taking|race raced racing|stand stood standing|
die died dying|bounce bounced bouncing|step stepped stepping|jog jogged jogging|find found finding"""
_VERB_FORMS = {
    base + ("es" if base.endswith(("sh", "ch", "o")) else "s"): (base, past, participle, f"is {participle}")
    for base, past, participle in (
        *((verb, f"{verb}ed", f"{verb}ing") for verb in _REGULAR_VERBS.split()),
        *map(str.split, _IRREGULAR_VERBS.split("|")),
    )
}
_WALK_VERBS = {"walks", "runs", "moves", "heads", "goes", "hurries", "strolls"}
_FILLERS = "quickly|slowly|happily|carefully|suddenly|just|now|really|again|first|all the way|for a while|at last|"
_FILLERS += "his|her|its|very|fast|there|so|with|of|as|while|that|this|when|at|for|in|is|off|away|around|please"
_ONSETS, _RIMES = "b c d f g h l m n p r s t v w sc sh st tr pl br", "a e i o u ar er am an ig ip ot ur el oo ea"
_SYLLABLES = [onset + rime for onset in _ONSETS.split() for rime in _RIMES.split()]
# Probabilities per matched phrase or per word.
_SYNONYM_PROBABILITY = 0.3
_NONCE_VERB_PROBABILITY = 0.12
_FILLER_PROBABILITY = 0.025
_NONCE_WORD_PROBABILITY = 0.025
_TYPO_PROBABILITY = 0.01


def augment_text(text: str, rng: random.Random) -> str:
    """Randomly rewrite a generated caption.

    Args:
        text: Auto-text, a paraphrase or a story sentence.
        rng: Source of all random choices.

    Returns:
        The augmented text.
    """

    def sample_synonym(match: re.Match[str]) -> str:
        assert match.lastindex
        return rng.choice(_SYNONYM_CHOICES[match.lastindex - 1]) if rng.random() < _SYNONYM_PROBABILITY else match[0]

    words, tense = [], rng.choice([None] * 6 + [0, 1, 2, 3])
    for word in _PHRASE_PATTERN.sub(sample_synonym, text).split():
        if word in _WALK_VERBS and rng.random() < _NONCE_VERB_PROBABILITY:
            word = _sample_nonce_word(rng)
        elif tense is not None and word in _VERB_FORMS:
            word = _VERB_FORMS[word][tense]
        if len(word) > 4 and rng.random() < _TYPO_PROBABILITY:
            position = rng.randrange(1, len(word))
            word = word[:position] + word[position] * rng.choice([0, 2]) + word[position + 1 :]
        if rng.random() < _FILLER_PROBABILITY:
            words.append(rng.choice(_FILLERS.split("|")))
        if rng.random() < _NONCE_WORD_PROBABILITY:
            words += [_sample_nonce_word(rng) for _ in range(rng.choice([1, 1, 2]))]
        words.append(word)
    text = " ".join(words).rstrip(".")
    if rng.random() < 0.3:
        text = text.replace(",", "")
    return text + rng.choice([*[".", ""] * 4, "!", "...", "?"])


def _sample_nonce_word(rng: random.Random) -> str:
    syllables = rng.choices(_SYLLABLES, k=rng.choice([1, 2, 2, 3]))
    return "".join(syllables) + rng.choice(["s", "s", "es", "ed", "ing", "ly", "", "", "t", "y", "le", "n"])


def get_augmentation_vocabulary() -> str:
    """Return the synonyms, filler words and verb forms of `augment_text` as one string, for training a tokenizer."""
    verb_forms = [" ".join(forms) for forms in _VERB_FORMS.values()]
    return " ".join([*_SYNONYMS.values(), _FILLERS, *verb_forms]).replace("|", " ")
