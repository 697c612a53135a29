"""One transformer implementation that runs timm's, open_clip's and transformers' weights."""
