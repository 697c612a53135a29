"""The leaderboard: static pages that open from disk and ask nothing of a network."""
