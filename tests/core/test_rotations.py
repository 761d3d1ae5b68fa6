import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from actuo import rotations

SCIPY_FORMS = {
    "euler_xyz": lambda r: r.as_euler("xyz"),
    "axis_angle": lambda r: r.as_rotvec(),
    "quat_xyzw": lambda r: r.as_quat(canonical=True),
    "quat_wxyz": lambda r: r.as_quat(canonical=True, scalar_first=True),
    "rot6d": lambda r: r.as_matrix()[:, :2].reshape(-1, 6),
}
RANDOM = Rotation.random(500, rng=0)


@pytest.mark.parametrize("form", SCIPY_FORMS)
def test_every_form_agrees_with_scipy(form):
    values = SCIPY_FORMS[form](RANDOM)
    np.testing.assert_allclose(rotations.to_matrix(values, form), RANDOM.as_matrix(), atol=1e-12)
    np.testing.assert_allclose(rotations.from_matrix(RANDOM.as_matrix(), form), values, atol=1e-9)


@pytest.mark.parametrize("form", SCIPY_FORMS)
def test_identity_half_turns_and_gimbal_lock_round_trip(form):
    angles = [[0, 0, 0], [np.pi, 0, 0], [0, np.pi, 0], [0, 0, np.pi], [0.3, np.pi / 2, 1], [2, -np.pi / 2, 1]]
    matrices = Rotation.from_euler("xyz", angles).as_matrix()
    back = rotations.to_matrix(rotations.from_matrix(matrices, form), form)
    np.testing.assert_allclose(back, matrices, atol=1e-9)


@pytest.mark.parametrize("form", SCIPY_FORMS)
def test_nearest_keeps_the_rotation_and_never_moves_away(form):
    values = SCIPY_FORMS[form](RANDOM)
    reference = np.random.default_rng(1).normal(0, 3, values.shape)
    near = rotations.nearest(values, reference, form)
    np.testing.assert_allclose(rotations.to_matrix(near, form), RANDOM.as_matrix(), atol=1e-9)
    distance = np.linalg.norm(np.stack([near, values]) - reference, axis=-1)
    assert (distance[0] <= distance[1] + 1e-9).all()


def test_the_turns_of_chunks_agree_with_scipy_whichever_sign_a_quaternion_has():
    origins = Rotation.random(50, rng=1)
    targets = RANDOM.as_quat().reshape(50, 10, 4)
    targets[:, 0], targets[:, 1] = origins.as_quat(), -origins.as_quat()
    expected = [
        (Rotation.from_quat(chunk) * origin.inv()).as_rotvec()
        for chunk, origin in zip(targets, origins, strict=True)
    ]
    np.testing.assert_allclose(rotations.chunk_differences(targets, origins.as_quat()), expected, atol=1e-12)
