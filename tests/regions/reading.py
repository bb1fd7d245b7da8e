"""Reads a description of a set as a person would, so that the words themselves are tested."""

import math
import re

NUMBER = r"-?\d+"


def read_words(words, candidates):
    if words == "no value":
        return set()
    words = words.removeprefix("only ")
    # Lists inside a phrase also use "or", so phrases with them are set apart by semicolons.
    if "; or " in words or re.search(" except |that are|whose", words):
        phrases = words.split("; or ")
    else:
        phrases = re.split(r", | or (?!more|less)", words)
    tests = [_phrase(phrase) for phrase in phrases]
    return {value for value in candidates if any(test(value) for test in tests)}


def _numbers(text):
    found = set()
    for low, high in re.findall(rf"({NUMBER})(?: to ({NUMBER}))?", text):
        found.update(range(int(low), int(high or low) + 1))
    return found


def _phrase(phrase):
    phrase, _, excepted = phrase.partition(" except ")
    tests, low, high = [lambda v: v not in _numbers(excepted)], -math.inf, math.inf
    if m := re.search(rf"(?:^|from )({NUMBER})(?: to ({NUMBER})| up| or more)", phrase):
        low, high = int(m[1]), int(m[2]) if m[2] else math.inf
    elif m := re.search(rf"up to ({NUMBER})|^({NUMBER}) or less", phrase):
        high = int(m[1] or m[2])
    elif re.fullmatch(NUMBER, phrase):
        low = high = int(phrase)
    else:
        assert re.match("any integer|multiples|odd|numbers", phrase), phrase
    if step := re.match(r"multiples of (\d+)", phrase):
        tests.append(lambda v: v % int(step[1]) == 0)
    if phrase.startswith("odd"):
        tests.append(lambda v: v % 2 == 1)
    if sieve := re.search("that are not multiples of (.*)", phrase):
        tests.append(lambda v: all(v % d for d in _numbers(sieve[1])))
    if allowed := re.search(r"that are (.*) more than a multiple of (\d+)", phrase):
        tests.append(lambda v: v % int(allowed[2]) in _numbers(allowed[1]))
    if barred := re.search(r"whose remainder by (\d+) is not (.*)", phrase):
        tests.append(lambda v: v % int(barred[1]) not in _numbers(barred[2]))
    return lambda v: low <= v <= high and all(test(v) for test in tests)
