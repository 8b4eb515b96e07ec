"""Recognition of how a bag was cut: overlapping, duplicated and mirrored pieces."""
