"""Pictures of a MuJoCo scene, with no display and no set-up by the user."""

import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from actuo.errors import ActuoError

INSTALL_EGL = "sudo apt-get install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri"
_MAX_GEOMS = 256
_FONT = mujoco.mjtFontScale.mjFONTSCALE_50


@cache
def gl_context() -> Any:
    """The process's one context. It is opened by name, as MuJoCo may be imported before MUJOCO_GL is set."""
    # Mesa's threads cost more than they save on small pictures, and the cores have other episodes to run.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    # Triton, which torch imports when it likes, crashes the process if Mesa's copy of LLVM was loaded first.
    with suppress(ImportError):
        import_module("triton")
    chosen = os.environ.get("MUJOCO_GL") or sys.platform != "linux"
    try:
        context = import_module("mujoco" if chosen else "mujoco.egl").GLContext(1, 1)
        context.make_current()
        empty = mujoco.MjModel.from_xml_string('<mujoco><visual><quality shadowsize="0"/></visual></mujoco>')
        mujoco.MjrContext(empty, _FONT).free()  # With no display, GLFW fails only here.
    except Exception as error:  # Each missing library fails in its own way, deep inside PyOpenGL.
        mend = "Check MUJOCO_GL, or unset it" if chosen else f"On Debian or Ubuntu, run: {INSTALL_EGL}"
        raise ActuoError(f"Simulated cameras cannot draw: OpenGL does not start ({error}). {mend}") from error
    return context


class Cameras:
    """Draws one model. Use all of a process's from one thread."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model, self._data = model, data
        self._scene = mujoco.MjvScene(model, _MAX_GEOMS)
        self._view, self._shown = mujoco.MjvCamera(), mujoco.MjvOption()
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._shown.sitegroup[:] = 0
        gl_context().make_current()
        self._context = mujoco.MjrContext(model, _FONT)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def take(self, camera: str, size: int) -> np.ndarray:
        """uint8 [size, size, 3]."""
        gl_context().make_current()
        if size > self._context.offWidth:
            mujoco.mjr_resizeOffscreen(size, size, self._context)
        self._view.fixedcamid = self._model.camera(camera).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, self._shown, None, self._view, everything, self._scene
        )
        window, pixels = mujoco.MjrRect(0, 0, size, size), np.empty((size, size, 3), np.uint8)
        mujoco.mjr_render(window, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, window, self._context)
        return pixels[::-1].copy()

    def close(self) -> None:
        gl_context().make_current()
        self._context.free()


def project(model: mujoco.MjModel, data: mujoco.MjData, camera: str, points: np.ndarray) -> np.ndarray:
    """Points [N, 3] to [N, 2]: shares of its picture, from the top left corner."""
    number = model.camera(camera).id
    seen = (points - data.cam_xpos[number]) @ data.cam_xmat[number].reshape(3, 3)
    half_width = np.maximum(-seen[:, 2:], 1e-6) * np.tan(np.radians(model.cam_fovy[number]) / 2)
    return 0.5 + 0.5 * seen[:, :2] * (1, -1) / half_width


if __name__ == "__main__":  # How `make` finds out whether it has to install Mesa.
    try:
        gl_context()
    except ActuoError as error:
        sys.exit(f"error: {error}")
