"""Builds products and totes from MuJoCo's primitives, with their labels as textured sheets."""

import mujoco
import numpy as np

from actuo.envs.darkstore import labels
from actuo.envs.darkstore.catalogue import Product
from actuo.envs.darkstore.scene import TOTE_HALF_SIZE, TOTE_HEIGHT

_BOX, _CYLINDER = mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER
_ALONG_X = (0.5**0.5, 0, 0.5**0.5, 0)  # Lays a cylinder down.
_FOR_SHOW = {"contype": 0, "conaffinity": 0, "mass": 0}
_LABELLED_SHARE = {"box": 0.86, "carton": 0.7, "can": 0.88, "bottle": 0.72}  # Of the length.
_WRAP = 1.05  # Radians either way that a label covers of a round product.
_ROLLING = 0.002  # Metres. Stands for the rims and dents that stop a real can.
_METAL, _CAP, _TOTE = (0.8, 0.8, 0.82, 1), (0.95, 0.95, 0.95, 1), (55, 60, 70)
_WALL = 0.005


def add_product(spec: mujoco.MjSpec, name: str, product: Product, pose: np.ndarray, scale: float) -> None:
    """`pose` is x, y and yaw, already scaled. The product lies on the floor, long side on x, label up."""
    half = scale * np.array(product.size) / 2
    length, radius = half[:2]
    turn = (np.cos(pose[2] / 2), 0, 0, np.sin(pose[2] / 2))
    body = spec.worldbody.add_body(name=name, pos=(*pose[:2], half[2]), quat=turn)
    body.add_freejoint()
    colour = (*np.divide(product.tint, 255), 1)
    labelled = _LABELLED_SHARE[product.shape] * length
    # A carton's gable and a bottle's neck take one end, so the rest moves towards the other.
    trunk = labelled + 0.04 * length if product.shape in ("carton", "bottle") else length
    middle = trunk - length
    solid = {
        "pos": (middle, 0, 0),
        "rgba": colour,
        "mass": product.mass * scale**2,  # True miniatures would be too light for a gripper's force.
        "friction": (product.friction, 0.005 * scale, _ROLLING * scale),
        "solimp": (0.98, 0.998, 0.001 * scale, 0.5, 2),
        "solref": (0.012, 1),
        "priority": 2,  # So that its friction counts, whatever it touches.
    }
    if product.is_round:
        body.add_geom(type=_CYLINDER, size=(radius, trunk, 0), quat=_ALONG_X, condim=6, **solid)
    else:
        body.add_geom(type=_BOX, size=(trunk, *half[1:]), condim=4, **solid)

    def add_disc(centre: float, half_length: float, size: float, rgba: tuple[float, ...]) -> None:
        shape = {"size": (size, half_length, 0), "pos": (centre, 0, 0), "quat": _ALONG_X}
        body.add_geom(type=_CYLINDER, rgba=rgba, **shape, **_FOR_SHOW)

    end = middle + trunk
    match product.shape:
        case "can":
            for side in (-1, 1):
                add_disc(side * 0.97 * length, 0.04 * length, 1.02 * radius, _METAL)
        case "bottle":
            add_disc((end + length) / 2, (length - end) / 2, 0.5 * radius, colour)
            add_disc(0.9 * length, 0.11 * length, 0.56 * radius, _CAP)
        case "carton":
            side, corner_first = radius / 2**0.5, (np.cos(np.pi / 8), 0, 0, np.sin(np.pi / 8))
            gable = {"size": (side, side, 0.97 * half[2]), "pos": (end, 0, 0), "quat": corner_first}
            body.add_geom(type=_BOX, rgba=colour, **gable, **_FOR_SHOW)
    _add_sheet(spec, body, name, labels.draw_label(product), scale * label_sheet(product))


def label_sheet(product: Product) -> np.ndarray:
    """[rows, 2, 3]: the label's left and right edges from its top down, in the product's frame."""
    length, radius, top = np.array(product.size) / 2
    labelled = _LABELLED_SHARE[product.shape] * length
    middle = labelled - 0.96 * length if product.shape in ("carton", "bottle") else 0
    if product.is_round:
        angles = np.linspace(_WRAP, -_WRAP, 7)
        rows = 1.025 * radius * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    else:
        rows = np.array([[0.94 * radius, top + 4e-4], [-0.94 * radius, top + 4e-4]])
    return np.array([[(middle + side * labelled, y, z) for side in (-1, 1)] for y, z in rows])


def add_tote(spec: mujoco.MjSpec, letter: str, centre: np.ndarray, scale: float) -> None:
    """Four walls on the floor, with its letter between them."""
    body = spec.worldbody.add_body(name=f"tote {letter}", pos=(*centre, 0))
    outer, height = scale * (TOTE_HALF_SIZE + 2 * _WALL), scale * TOTE_HEIGHT / 2
    for axis in np.eye(2):
        size = (*np.where(axis, scale * _WALL, outer), height)
        for side in (-1, 1):
            place = (*(side * axis * scale * (TOTE_HALF_SIZE + _WALL)), height)
            body.add_geom(type=_BOX, size=size, pos=place, rgba=(*np.divide(_TOTE, 180), 1))
    x, y = TOTE_HALF_SIZE
    floor = np.array([[(across * x, up * y, 1e-3) for across in (-1, 1)] for up in (1, -1)])
    _add_sheet(spec, body, body.name, labels.draw_sign(letter, _TOTE), scale * floor)


def _add_sheet(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, image: np.ndarray, edges: np.ndarray
) -> None:
    """Stretches `image` over a strip whose `edges` are as `label_sheet` gives them."""
    height, width, channels = image.shape
    kind = mujoco.mjtTexture.mjTEXTURE_2D
    spec.add_texture(
        name=name, type=kind, width=width, height=height, nchannel=channels
    ).data = image.tobytes()
    spec.add_material(name=name, specular=0).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    corners = 2 * np.arange(len(edges) - 1)[:, None] + (0, 2, 1, 1, 2, 3)
    spec.add_mesh(
        name=name,
        uservert=edges.ravel(),
        userface=corners.ravel(),
        usertexcoord=[part for down in np.linspace(0, 1, len(edges)) for part in (0, down, 1, down)],
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
    )
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, material=name, **_FOR_SHOW)
