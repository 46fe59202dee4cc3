"""The two-wheeled robot of Olier et al., with PyBullet physics, a ray-cast camera and an expert policy."""
