import json

import pytest


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("poisson --observed 0 --background 3 --cl 0.9", {"lower": 0, "upper": 0.953, "upper_monotone": 1.078}),
        ("gaussian --observed -3 --cl 0.9", {"lower": 0, "upper": 0.2635}),
        ("gaussian --observed -6 --sigma 2 --cl 0.9", {"lower": 0, "upper": 0.527}),
        ("binomial --successes 3 --trials 10", {"lower": 0.1417, "upper": 0.5083}),
    ],
)
def test_json_has_the_tabulated_ends(command, arguments, expected):
    status, out, _ = command("interval", *arguments.split(), "--json")
    result = json.loads(out)
    assert (status, result["format_version"]) == (0, 1)
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=6e-4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("poisson --observed 0 --background 3.5 --cl 0.9", "[0, 0.7457] and [1.032, 1.058]"),
        ("poisson --observed 0 --background 3 --cl 0.9", "never rises with the background: [0, 1.078]"),
        ("poisson --observed 1000000", "[999000, 1001000]"),
        ("poisson --observed 0 --background 9 --cl 0.2", "[0, 0]"),
        ("binomial --successes 0 --trials 10", "Wald, which can undercover: [0, 0]"),
    ],
)
def test_the_text_shows_gaps_conventions_and_enough_digits(command, arguments, words):
    assert words in command("interval", *arguments.split())[1]


@pytest.mark.parametrize(
    "arguments",
    [
        "poisson --observed -1",
        "poisson --observed 1 --background nan",
        "gaussian --observed inf",
        "gaussian --observed 1 --cl 90",
        "binomial --successes 4 --trials 3",
    ],
)
def test_impossible_input_ends_in_one_message(command, arguments):
    status, out, err = command("interval", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
