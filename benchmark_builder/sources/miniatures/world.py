"""The miniature world: pictures of things on a grid of two by two."""

import random
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import msgspec

SIDE = 96
CELL = SIDE // 2
MATERIALS = ("wood", "metal")
DOTS = {"small": 4, "large": 6}  # pixels per dot of an icon

Colour = tuple[int, int, int]


class ObjectType(msgspec.Struct, frozen=True):
    name: str
    kind: str
    use: str
    icon: str


class Scene(msgspec.Struct, frozen=True):
    place: str
    backdrop: Colour
    weight: int
    things: tuple[ObjectType, ...]


class World(msgspec.Struct, frozen=True):
    colours: dict[str, Colour]
    scenes: dict[str, Scene]
    extras: tuple[ObjectType, ...]


@cache
def world() -> World:
    return msgspec.toml.decode((files(__package__) / "world.toml").read_bytes(), type=World)


@dataclass(frozen=True)
class Thing:
    id: str
    sort: ObjectType
    color: str
    material: str
    size: str
    column: int
    row: int

    @property
    def name(self) -> str:
        return self.sort.name

    @property
    def box(self) -> tuple[int, int, int]:
        """Left, top and side, in pixels."""
        side = 7 * DOTS[self.size]
        return self.column * CELL + (CELL - side) // 2, self.row * CELL + (CELL - side) // 2, side

    def relation_to(self, other: "Thing") -> str | None:
        if self.row == other.row and self.column != other.column:
            return "to the left of" if self.column < other.column else "to the right of"
        if self.column == other.column and self.row != other.row:
            return "above" if self.row < other.row else "below"
        return None


@dataclass(frozen=True)
class Picture:
    id: int
    scene: Scene
    things: tuple[Thing, ...]


def picture(number: int) -> Picture:
    """The same picture for the same number, so that several sources can share it."""
    rng = random.Random(f"picture {number}")
    scenes = list(world().scenes.values())
    [scene] = rng.choices(scenes, [scene.weight for scene in scenes])
    colours = rng.sample(list(world().colours), 3)
    if rng.random() < 0.3:  # or nothing would ever have the same colour
        colours[1] = colours[0]
    things = (
        Thing(f"{number}{cell}", sort, colour, rng.choice(MATERIALS), rng.choice(list(DOTS)), cell % 2, cell // 2)
        for sort, colour, cell in zip(rng.sample(scene.things, 3), colours, rng.sample(range(4), 3), strict=True)
    )
    return Picture(number, scene, tuple(things))


def single_object_picture(number: int) -> Picture:
    """A picture of one thing, in any place."""
    rng = random.Random(f"portrait {number}")
    scenes = list(world().scenes.values())
    sort = rng.choice([*(sort for scene in scenes for sort in scene.things), *world().extras])
    looks = rng.choice(list(world().colours)), rng.choice(MATERIALS), rng.choice(list(DOTS))
    return Picture(number, rng.choice(scenes), (Thing(str(number), sort, *looks, rng.randrange(2), rng.randrange(2)),))
