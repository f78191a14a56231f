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
    """A sort of thing, such as a pizza. `icon` has seven rows of seven marks, in which `#` is a dot."""

    name: str
    kind: str
    use: str
    icon: str


class Scene(msgspec.Struct, frozen=True):
    """A place, and the things that can be in it. Scenes are drawn in proportion to their `weight`."""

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
    """Return the colours, scenes and things that `world.toml` describes."""
    return msgspec.toml.decode((files(__package__) / "world.toml").read_bytes(), type=World)


@dataclass(frozen=True)
class Thing:
    """One object in a picture, in the cell of the grid at `column` and `row`."""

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
        """Return the left, top and side of the thing's square, in pixels."""
        side = 7 * DOTS[self.size]
        margin = (CELL - side) // 2
        return self.column * CELL + margin, self.row * CELL + margin, side

    def relation_to(self, other: "Thing") -> str | None:
        """Return where this thing is relative to `other`, or None unless they are neighbours in a row or a column."""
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
    """Return a picture of three things. The same number gives the same picture, so that sources can share it."""
    rng = random.Random(f"picture {number}")
    scenes = list(world().scenes.values())
    [scene] = rng.choices(scenes, [scene.weight for scene in scenes])
    colours = rng.sample(list(world().colours), 3)
    if rng.random() < 0.3:  # or nothing would ever have the same colour
        colours[1] = colours[0]
    sorts = rng.sample(scene.things, 3)
    cells = rng.sample(range(4), 3)
    things = []
    for sort, colour, cell in zip(sorts, colours, cells, strict=True):
        material = rng.choice(MATERIALS)
        size = rng.choice(list(DOTS))
        things.append(Thing(f"{number}{cell}", sort, colour, material, size, column=cell % 2, row=cell // 2))
    return Picture(number, scene, tuple(things))


def single_object_picture(number: int) -> Picture:
    """Return a picture of one thing, in any place. The same number gives the same picture."""
    rng = random.Random(f"portrait {number}")
    scenes = list(world().scenes.values())
    scene_sorts = [sort for scene in scenes for sort in scene.things]
    sort = rng.choice([*scene_sorts, *world().extras])
    colour = rng.choice(list(world().colours))
    material = rng.choice(MATERIALS)
    size = rng.choice(list(DOTS))
    scene = rng.choice(scenes)
    column = rng.randrange(2)
    row = rng.randrange(2)
    thing = Thing(str(number), sort, colour, material, size, column, row)
    return Picture(number, scene, (thing,))
