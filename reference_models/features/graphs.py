"""Predicts a scene graph from an image's detections, and the training graphs' relations between such things."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import permutations

from benchmark_builder import Manifest
from reference_models.features.store import Array
from reference_models.text.scene_graphs import parse

LABELLED = 10  # detections in a graph, at most

# COCO's class for what GQA names otherwise.
_CLASSES = dict.fromkeys(["man", "woman", "boy", "girl", "child", "player", "lady", "guy", "people"], "person")
_CLASSES |= {"table": "dining table", "television": "tv", "sofa": "couch", "bike": "bicycle", "racket": "tennis racket"}
_CLASSES |= {"bat": "baseball bat", "ball": "sports ball", "plant": "potted plant", "phone": "cell phone"}
_SIDEWAYS = ("to the left of", "to the right of")
_LEAST_SEEN = 2


def training_graphs(manifest: Manifest, tasks: Sequence[str] | None = None) -> dict[str, list[str]]:
    """The training images' ground-truth graphs, by path and without facts. Features read no other such graph."""
    if "scene_graph" not in manifest.columns():
        return {}
    columns = [name for name in ("image_path", "scene_graph", "facts") if name in manifest.columns()]
    graphs = {}
    rows = manifest.table("train", tasks=tasks, columns=columns)
    for row in rows.drop_duplicates("image_path").to_dict("records"):
        facts = set() if row.get("facts") is None else {" ".join(fact) for fact in row["facts"]}
        if row["scene_graph"] is not None and len(row["scene_graph"]):
            graphs[row["image_path"]] = [item for item in row["scene_graph"] if item not in facts]
    return graphs


def predict_graphs(
    labels: Sequence[Sequence[str]],
    boxes: Iterable[Array],
    known: Iterable[Sequence[str]],
    same_name_relations: bool = False,
) -> list[list[str]]:
    """Each image's phrases. A label is "name" or "attributes|name", and `known` are the training graphs."""
    seen = Counter(
        (*(_CLASSES.get(thing.name, thing.name) for thing in phrase.things), phrase.relation)
        for graph in known
        for phrase in parse(graph).values()
        if phrase.relation and phrase.relation not in _SIDEWAYS
    )
    ranked = sorted(seen, key=lambda triple: (seen[triple], triple))
    likeliest = {(one, other): relation for one, other, relation in ranked if seen[one, other, relation] >= _LEAST_SEEN}
    images = zip(labels, boxes, strict=True)
    return [_graph(found, places.tolist(), likeliest, same_name_relations) for found, places in images]


def _graph(
    labels: Sequence[str], boxes: list[list[float]], likeliest: dict[tuple[str, str], str], same_name_relations: bool
) -> list[str]:
    things = [(label.rpartition("|")[2], box) for label, box in zip(labels, boxes, strict=False) if label]
    items = [label.replace("|", " ").strip() for label in labels if label]
    for (one, a), (other, b) in permutations(things, 2):
        across, down = (min(a[axis + 2], b[axis + 2]) > max(a[axis], b[axis]) for axis in (0, 1))
        if across and down:
            relation = likeliest.get((_CLASSES.get(one, one), _CLASSES.get(other, other)))
        else:
            relation = _SIDEWAYS[a[0] > b[0]] if down else ("above", "below")[a[1] > b[1]] if across else None
        if relation and (one != other or same_name_relations):
            items.append(f"{one} {relation} {other}")
    return list(dict.fromkeys(items))
