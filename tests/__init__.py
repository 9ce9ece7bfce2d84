"""A regular package, so that a peer which installs its own `tests` cannot hide this one."""
