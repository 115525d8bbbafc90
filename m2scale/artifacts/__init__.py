"""What a training leaves behind: model folders and checkpoints."""
