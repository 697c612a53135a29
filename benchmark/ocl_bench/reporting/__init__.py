"""From folders of records to what `ocl_leaderboard` takes. Needs no torch, data or weights."""
