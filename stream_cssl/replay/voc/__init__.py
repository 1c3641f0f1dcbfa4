"""The study of the second paper: forgetting in class-incremental segmentation."""
