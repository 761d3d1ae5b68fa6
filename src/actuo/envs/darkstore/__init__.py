"""A grocery warehouse's picking cell in MuJoCo. docs/darkstore.md describes it."""
