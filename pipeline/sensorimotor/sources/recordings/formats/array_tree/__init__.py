"""Reading of hierarchical array containers, which is shared by the HDF5, npz and zarr formats.

`protocol` defines what a container must provide. `episode_groups` finds its episodes, `roles` assigns the arrays their
roles by name, `episode_metadata` reads boundaries and task text, `columns` converts arrays to Arrow, and
`source_table` combines these steps.
"""
