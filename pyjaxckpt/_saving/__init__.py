"""One save job, which runs alone, in the background or across hosts."""
