"""The papers' own figures. They never share a column or a ranking with measured ones."""
