"""Okabe and Ito's colours, which colour-blind readers can tell apart."""

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
GREY = "#8C8C8C"
SERIES = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
CLASS_COLOURS = (*SERIES, "#000000", GREY)
# These are dark enough for text.
STATUS_COLOURS = {
    "identified": GREEN,
    "weak": "#A66F00",
    "ambiguous": "#A4467B",
    "unidentified": VERMILION,
    "unassessed": "#666666",
}
# Colour alone would be lost in print.
SIGNS = {"unidentified": " †", "ambiguous": " §", "weak": " ‡", "identified": ""}
MEANINGS = {
    "unidentified": "†\u00a0Not identified.",
    "ambiguous": "§\u00a0Ambiguous: another solution fits as well.",
    "weak": "‡\u00a0Weakly identified.",
}
