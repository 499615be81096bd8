"""The comments on the lines of stored source that its author did not write."""

PART_OF = "# only the part of it that is needed"
AS_SAVED = "# as it was at the save"
IN_THE_TREE = "# the function's own value is in the tree"
KEPT_ASIDE = "_whole_definition"  # the variable for a function while its shell has its name
