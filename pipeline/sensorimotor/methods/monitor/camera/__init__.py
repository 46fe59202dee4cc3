"""Detection of camera faults and unfamiliar scenes, from the embeddings of a pretrained backbone."""
