"""The logic of the links after measure, as pure functions of a `Spec` and records. `verify` runs them again."""
