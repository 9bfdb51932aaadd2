"""Users' samples, images and video, and the demo."""
