"""Everything that overrides Textual's internals. pyproject.toml allows only the minor version that is tested."""
