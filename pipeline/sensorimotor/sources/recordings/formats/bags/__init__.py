"""The parts of the bag reader: storage formats, message decoding, topic inspection and row reading."""
