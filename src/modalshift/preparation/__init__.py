"""Planning, resampling there and back, and the prepared store."""
