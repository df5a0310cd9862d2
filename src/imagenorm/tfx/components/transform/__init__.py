"""The `ImageTransform` component and its executor."""
