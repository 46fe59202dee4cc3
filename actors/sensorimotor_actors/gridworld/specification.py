"""The gridworld's spec: one sense, which is the sensor's patch of pixels, and one discrete action per move."""

import numpy as np

from sensorimotor_actors.episodes import Action, Sense, Spec
from sensorimotor_actors.settings import GridworldSettings


def build_spec(settings: GridworldSettings) -> Spec:
    """Return the spec of the gridworld with these `settings`."""
    shape = (settings.sensor_size**2,)
    if settings.gaussian_noise:
        patch = Sense(name="patch", kind="float", shape=shape)
    else:
        patch = Sense(name="patch", kind="integer", shape=shape, bits=settings.pixel_values.bit_length())
    names = tuple(
        f"{row_offset:+d},{column_offset:+d}{' turn' if rotates else ''}"
        for row_offset, column_offset, rotates in build_move_table(settings).tolist()
    )
    return Spec(senses=(patch,), action=Action(kind="named", names=names))


def build_move_table(settings: GridworldSettings) -> np.ndarray:
    """Return an (actions, 3) array of each action's row offset, column offset, and 1 if it rotates the objects."""
    max_offset = settings.max_displacement
    offset_count = 2 * max_offset + 1
    rotates, rows, columns = np.indices((1 + settings.rotatable, offset_count, offset_count)).reshape(3, -1)
    return np.column_stack([rows - max_offset, columns - max_offset, rotates])
