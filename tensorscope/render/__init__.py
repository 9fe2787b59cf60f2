"""Records to Rich renderables, shared by the app and the headless commands."""
