"""Image datasets on the Hugging Face Hub, named as `hf:OWNER/NAME`."""
