"""What a user should know of the features in a run, from the counts in `Tally.features`.

A key there is a feature's name and its kind, or an arm's name and NOT_OFFERED, with a tab between.
"""

from collections import Counter, defaultdict

NOT_OFFERED = "not offered"
UNUSABLE = "time or bytes"
EARLIER = "earlier "  # before a kind that a learner knew when it was restored
_NAMED = 10


def notices(counts: Counter[str]) -> list[str]:
    """
    >>> notices(Counter({"age\\tnumber": 90, "age\\ttext": 10, "city\\ttext": 100}))
    ["the feature 'age' changes type (number: 90, text: 10), and each type is learned apart"]
    """
    kinds: dict[str, dict[str, int]] = defaultdict(dict)
    for key, count in sorted(counts.items()):
        name, _, kind = key.rpartition("\t")
        kinds[name][kind] = count
    strays = {name: of.pop(NOT_OFFERED) for name, of in kinds.items() if NOT_OFFERED in of}
    lines = []
    for name, of in kinds.items():
        if unusable := of.pop(UNUSABLE, 0):
            lines.append(
                f"the feature {name!r} is a time or bytes ({unusable:,} values), and is not used: "
                "give a number or a text, such as the hour"
            )
        now = {kind: f"{count:,}" for kind, count in of.items() if not kind.startswith(EARLIER)}
        earlier = {kind.removeprefix(EARLIER): "in earlier runs" for kind in of}
        if len(earlier) > 1 and now:
            listed = ", ".join(f"{kind}: {count}" for kind, count in (earlier | now).items())
            lines.append(
                f"the feature {name!r} changes type ({listed}), and each type is learned apart"
            )
    if len(lines) > _NAMED:
        lines[_NAMED:] = [f"the same goes for {len(lines) - _NAMED:,} more features"]
    if strays:
        named = ", ".join(f"{arm!r} ({n:,})" for arm, n in Counter(strays).most_common(_NAMED))
        lines.append(
            f"{sum(strays.values()):,} rows served an arm that is not among their candidates, and "
            f"it was learned from by its name alone: {named}{', …' * (len(strays) > _NAMED)}"
        )
    return lines
