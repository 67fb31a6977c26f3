"""Outside programs: their recordings, their crash images, and running a checker on each."""
