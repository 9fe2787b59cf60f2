"""Reading and writing text: names, quantities, units and files."""
