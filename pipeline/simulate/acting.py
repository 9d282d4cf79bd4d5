"""How each predicate looks: where the hands go, what they hold and how they move.

Three kinds of cue are there for the ablations:
- Motion only. Sawing and Drilling use one power tool, and Preparing and Touching the patient are both bare hands. One
  of each pair takes a new phase every second; the other holds a phase drawn in the same way.
- View 6 only. Cutting and Suturing share a pose. The blade and the thread are too fine for the depth sensors, and the
  lamp hides them from camera 1.
- 3D only. The secondary table is outside view 6, and whoever works at it has their back to camera 1.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from .room import DARK, DRAPE, SKIN, STEEL, Furniture, knee
from .script import INSTRUMENT, PATIENT, SIDE_TABLE, TABLE, WITH_TOOL
from .shapes import UP, Colour, Solid, rod, unit
from .staging import Links

GLOVE = (0.93, 0.88, 0.72)
STILL = ("Drilling", "Touching")
FLAT = np.array([1.0, 0.0, 1.0])


class Grip(NamedTuple):
    right: Array
    left: Array
    tools: list[Solid]


def at_patient(predicate: str, site: Array, ahead: Array, right: Array, phase: float) -> Grip:
    """Hands and tools for work on the point `site`, at one `phase` of the movement."""
    swing = np.sin(phase)
    circle = np.sin(phase) * right + np.cos(phase) * ahead
    hand = site + 0.09 * UP - 0.1 * ahead + 0.09 * right
    rest = site - 0.08 * ahead - 0.15 * right
    if predicate in ("Sawing", "Drilling"):
        hand = hand + 0.09 * swing * right
        nose = hand + 0.07 * UP + 0.15 * ahead - 0.04 * right
        body = rod(hand + 0.07 * UP, nose, 0.042, (0.85, 0.42, 0.1))
        return Grip(hand, hand - 0.09 * right, [body, rod(nose, nose + 0.06 * ahead - 0.1 * UP, 0.012, STEEL)])
    if predicate == "Hammering":
        head = site + (0.24 + 0.08 * swing) * UP
        hand = head + 0.2 * right - 0.08 * ahead
        mallet = [rod(hand, head, 0.015, STEEL), rod(head - 0.04 * ahead, head + 0.04 * ahead, 0.045, DARK)]
        return Grip(hand, site + 0.07 * UP - 0.05 * right, [*mallet, rod(site, site + 0.14 * UP, 0.012, STEEL)])
    if predicate == "Cleaning":
        swab = site + 0.06 * circle + 0.02 * UP
        hand = hand + 0.06 * circle
        return Grip(hand, rest, [rod(hand, swab, 0.012, STEEL), rod(swab, swab, 0.05, (0.98, 0.98, 0.98))])
    if predicate == "Cementing":
        hand = hand + 0.06 * UP + 0.04 * right + 0.02 * circle
        return Grip(hand, rest, [rod(hand + 0.3 * (hand - site), site + 0.02 * UP, 0.03, (0.85, 0.8, 0.25))])
    if predicate in ("Cutting", "Suturing"):
        hand = hand + 0.03 * circle
        tip = site + 0.01 * UP + 0.03 * ahead - 0.04 * right
        if predicate == "Cutting":
            return Grip(hand, rest, [rod(hand, tip + 0.03 * circle, 0.014, (0.8, 0.9, 0.95), fine=True)])
        ends = [tip + 0.05 * ahead, tip - 0.05 * ahead]
        return Grip(hand, rest, [rod(hand, end, 0.008, (0.3, 0.1, 0.45), fine=True) for end in ends])
    middle = site + 0.1 * swing * right + 0.03 * np.cos(phase) * ahead - 0.06 * ahead
    return Grip(middle + 0.1 * right, middle - 0.1 * right, [])


class Actor:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.scale = rng.uniform(0.94, 1.06)
        red, green, blue = (np.array([0.24, 0.4, 0.58]) + rng.uniform(-0.05, 0.05, 3)).tolist()
        self.scrubs: Colour = (red, green, blue)
        self.doing: str | None = None
        self.phase = 0.0

    def _focus(self, at: Array, links: Links, things: Mapping[str, Furniture], people: Mapping[str, Array]) -> Array:
        """The point that the person faces."""
        if TABLE in things and links.keys() & {TABLE, PATIENT}:
            table = things[TABLE]
            wound = knee(things[TABLE])
            if abs(at[0] - wound[0]) < 0.5:
                return wound
            return np.asarray(table.nearest(at, inset=0.2) + (table.half_m[1] + 0.24) * UP)
        if SIDE_TABLE in links and SIDE_TABLE in things:
            return np.asarray(at + np.array([-1, 0, 0.12]))
        others = [things[name].centre_m if name in things else people.get(name) for name in links]
        return next((other for other in others if other is not None), at + self.rng.normal(size=3))

    def play(
        self, at: Array, links: Links, things: Mapping[str, Furniture], people: Mapping[str, Array]
    ) -> tuple[Array, list[Solid]]:
        """The joints, and the tools in hand, of someone who stands `at` a place and does what `links` says."""
        focus = self._focus(at, links, things, people)
        ahead = unit(unit((focus - at) * FLAT) + self.rng.normal(0, 0.05, 3) * FLAT)
        right = np.array([-ahead[2], 0, ahead[0]])
        doing = links.get(PATIENT, "CloseTo")
        if doing != self.doing or doing not in STILL:
            self.doing = doing
            self.phase = self.rng.uniform(0, 2 * np.pi)
        chest = at + self.scale * 1.2 * UP + 0.22 * ahead
        hands = [chest + side * 0.06 * right + self.rng.normal(0, 0.015, 3) for side in (1, -1)]
        tools = []
        free = [0, 1]
        if doing != "CloseTo":
            grip = at_patient(doing, focus + self.rng.normal(0, 0.004, 3), ahead, right, self.phase)
            hands = [grip.right, grip.left]
            tools = grip.tools
            free = [1]
        for target, predicate in links.items():
            if predicate == "Operating" and target in things:
                rail = things[target].nearest(at) + things[target].half_m[1] * UP
                hands = [rail + 0.2 * right, rail - 0.2 * right]
            elif predicate == "Touching" and target in things:
                spot = things[target].nearest(at + 0.3 * ahead, inset=0.08) + min(things[target].half_m[1], 1.05) * UP
                for hand in free[-1:] if TABLE in links else free:
                    hands[hand] = spot + 0.05 * UP + (0.06 - 0.12 * hand) * right + self.rng.normal(0, 0.012, 3)
            elif predicate == "Assisting" and target in people:
                reach = self.rng.uniform(0.6, 0.75) * unit(people[target] - at)
                hands[free[0]] = at + reach + self.rng.uniform(1.28, 1.42) * UP
        if INSTRUMENT in links and doing not in WITH_TOOL:
            tip = hands[0] + 0.2 * unit(ahead + 0.4 * UP + self.rng.normal(0, 0.25, 3))
            tools = [*tools, rod(hands[0], tip, 0.024, (0.35, 0.36, 0.4))]
        return self._skeleton(at, ahead, right, hands, lean=0.0 if doing == "CloseTo" else 0.08), tools

    def _skeleton(self, at: Array, ahead: Array, right: Array, hands: list[Array], lean: float) -> Array:
        def pair(height: float, apart: float, forward: float = 0.0) -> list[Array]:
            return [at + self.scale * (height * UP + side * apart * right) + forward * ahead for side in (-1, 1)]

        shoulders = pair(1.4, 0.19, lean)
        wrists = hands[::-1]
        elbows = [
            rest if np.linalg.norm(wrist - rest) < 0.46 else (shoulder + wrist) / 2 - 0.06 * UP
            for rest, shoulder, wrist in zip(pair(1.1, 0.19, lean), shoulders, wrists)
        ]
        head = pair(1.63, 0, 1.3 * lean)[0]
        neck = pair(1.46, 0, lean)[0]
        legs = [*pair(0.5, 0.1), *pair(0.05, 0.12)]
        return np.array([head, neck, *shoulders, *pair(0.92, 0.09), *elbows, *wrists, *legs])


def build_body(joints: Array, clothes: Colour | None) -> list[Solid]:
    """A member of staff in `clothes`, or else the draped patient with a bare right leg."""
    head, neck, *paired = joints
    cloth = clothes or DRAPE
    solids = [rod(head, head, 0.105, SKIN), rod(neck, head, 0.05, SKIN), rod(paired[0], paired[1], 0.07, cloth)]
    for side in range(2):
        shoulder, hip, elbow, wrist, bend, foot = paired[side::2]
        leg = SKIN if clothes is None and side else cloth
        solids += [rod(0.55 * shoulder + 0.45 * neck - 0.06 * unit(neck - hip), hip, 0.115, cloth)]
        solids += [rod(shoulder, elbow, 0.05, cloth), rod(elbow, wrist, 0.036, cloth)]
        solids += [rod(hip, bend, 0.075, leg), rod(bend, foot, 0.055, leg)]
        solids += [rod(wrist, wrist, 0.047, GLOVE if clothes else SKIN)]
    return solids + ([rod(head + 0.04 * UP, head + 0.04 * UP, 0.1, (0.55, 0.72, 0.8))] if clothes else [])
