"""Outside programs: their recordings, their crash images, and running a checker on each.

A source of `crashes.Crashes` (`pool_crashes`, or `folder_crashes` under `file_model`) lists images
in tiers. `pipeline` writes each with `tree` and gives it to `checker`; `verdict` prints the result.
"""
