"""Detection of objects in photographs, from the patch features of a pretrained backbone."""
