"""Reading classes, attributes and names, without running any of their code."""
