"""The pretrained image backbone, and the cached `embeddings` stage that `monitor` and `objects` share."""
